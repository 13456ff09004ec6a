"""Kernels: `k(X, Z)` gives a Gram block and `k.diag(X)` its diagonal."""

from kernelopt.kernels.base import Kernel
from kernelopt.kernels.precomputed import Precomputed
from kernelopt.kernels.vector import Gaussian, Laplace, Linear, Polynomial

__all__ = ["Gaussian", "Kernel", "Laplace", "Linear", "Polynomial", "Precomputed"]
