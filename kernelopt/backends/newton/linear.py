"""Preconditioned conjugate gradients."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from kernelopt.base.arrays import Array

#: The product of a symmetric operator with a vector, and its inner product with that vector.
Operator = Callable[[Array], tuple[Array, float]]


def conjugate_gradients(
    multiply: Operator, precondition: Operator, right: Array
) -> Iterator[tuple[Any, Array, float]]:
    """The iterates x for A x = `right` from x = 0, with their residuals r and with r'M r.

    It differs from the textbook's in two ways. The caller decides when to stop, as each has its own
    measure of the error. And the operators give their own inner products, since with constraints
    those can be had in a form that does not cancel.
    """
    x: Any = 0.0
    direction, residual, last = x, right, math.inf
    while True:
        preconditioned, energy = precondition(residual)
        yield x, residual, energy
        if not energy > 0:
            return
        direction, last = preconditioned + energy / last * direction, energy
        image, curvature = multiply(direction)
        if not curvature > 0:
            return
        x, residual = x + energy / curvature * direction, residual - energy / curvature * image
