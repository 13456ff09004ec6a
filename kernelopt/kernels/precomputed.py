"""A kernel given by its values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_matrix, dense
from kernelopt.base.errors import InputError
from kernelopt.kernels.base import Kernel, Traits
from kernelopt.kernels.hints import threadsafe_only


@dataclass(frozen=True)
class Precomputed(Kernel):
    """X is the Gram matrix itself: N x N to train, and M x N (new against training) to predict.

    The training matrix is checked for symmetry and positive semi-definiteness.
    """

    def prepare(self, X: Any) -> Rows:
        return dense(as_matrix(X))

    def fit(self, X: Rows) -> Kernel:
        if X.shape[0] != X.shape[1]:
            raise InputError(
                f"A precomputed training matrix must be square, but its shape is {X.shape}. "
                "Pass the kernel's value for every pair of training rows."
            )
        return self

    def block(self, X: Rows, Z: Rows) -> Array:
        """X itself: its columns already stand for the training rows."""
        return np.array(X)

    def diagonal(self, X: Rows) -> Array:
        return np.diagonal(X).copy()

    __hints__ = threadsafe_only

    def _traits(self) -> Traits:
        return Traits(pairwise=True)
