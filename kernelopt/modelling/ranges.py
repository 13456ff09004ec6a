"""The magnitudes that leave float64 room for a solve's sums, squares and error bounds."""

import numpy as np

from kernelopt.base.arrays import Array, Rows, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.kernels.base import Kernel

#: For numbers that are squared, and for the squares.
_LEAST, _GREATEST = 1e-140, 1e140
_LEAST_SQUARE, _GREATEST_SQUARE = 1e-290, 1e290


def require_squarable(values: Rows, name: str) -> None:
    """Raises unless the largest of these finite numbers is 0 or within the range."""
    values = values.data if is_sparse(values) else values
    largest = float(max(values.max(initial=0), -values.min(initial=0)))
    if largest and not _LEAST <= largest <= _GREATEST:
        raise InputError(
            f"The largest magnitude in {name} is {largest:.3g}, but it must be between {_LEAST:g} "
            f"and {_GREATEST:g}, or its squares {'overflow' if largest > 1 else 'underflow'}. "
            f"Scale {name} to other units."
        )


def require_kernel_range(kernel: Kernel, diagonal: Array, *, tiny: bool) -> None:
    """Raises if k(x, x) is too large; and with `tiny`, if it is too small but for being zero."""
    largest = float(np.abs(diagonal).max())
    if largest > _GREATEST_SQUARE or (tiny and 0 < largest < _LEAST_SQUARE):
        raise InputError(
            f"The largest k(x, x) of {kernel!r} is {largest:.3g}, but it must be between "
            f"{_LEAST_SQUARE:g} and {_GREATEST_SQUARE:g}, or its sums "
            f"{'overflow' if largest > 1 else 'underflow'}. Scale the data, or change the "
            "kernel's parameters."
        )


def require_weight_range(ridge: float, diagonal: Array) -> None:
    """Raises unless the coefficients, of up to 1 / (2 lam) in all, and their f are in range."""
    total, largest = 0.5 / ridge, float(np.abs(diagonal).max())
    if total * max(largest, 1.0) > _GREATEST_SQUARE:
        raise InputError(
            f"C times the total sample weight, or 1 / (2 lam), is {total:.3g}, and k(x, x) reaches "
            f"{largest:.3g}. Beyond {_GREATEST_SQUARE:g}, that or its product with k(x, x) "
            "overflows. Use a smaller C (a larger lam or alpha), or scale the weights and the data."
        )
