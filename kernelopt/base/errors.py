"""The errors and warnings that kernelopt raises."""

from typing import Any

import numpy as np


class KerneloptError(Exception):
    """The base of every error that kernelopt raises."""


class InputError(KerneloptError, ValueError):
    """An argument cannot be used. The message gives the value and the remedy."""


class TooLargeError(InputError, MemoryError):
    """The work would not fit in memory. The message gives its size and an alternative."""


class NotPSDError(InputError):
    """A kernel is not positive semi-definite, with a witness that anyone can check.

    Attributes:
        eigenvalue: The negative value of `vector @ kernel(points) @ vector`.
        vector: A unit vector with one entry per point.
        points: The inputs; for a precomputed matrix, the indices of its rows.
    """

    def __init__(self, message: str, eigenvalue: float, vector: np.ndarray, points: Any) -> None:
        super().__init__(message)
        self.eigenvalue = eigenvalue
        self.vector = vector
        self.points = points

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.eigenvalue, self.vector, self.points)


class NotCertifiedWarning(UserWarning):
    """A solve ended without a proof of optimality. The message says what to try."""
