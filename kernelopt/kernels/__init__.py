"""Kernels: `k(X, Z)` gives a Gram block and `k.diag(X)` its diagonal.

`k1 + k2`, `k1 * k2`, `2.0 * k`, `k + 1.0` and `k ** 3` are kernels too, and PSD if their parts are.
"""

from kernelopt.kernels.algebra import Exp, Normalized
from kernelopt.kernels.base import Kernel
from kernelopt.kernels.custom import Dissimilarity, from_function
from kernelopt.kernels.deformed import Deformed
from kernelopt.kernels.distances import median_distance
from kernelopt.kernels.embedding import MeanEmbedding
from kernelopt.kernels.fourier import RandomFourier
from kernelopt.kernels.graphs import ShortestPath, WeisfeilerLehman
from kernelopt.kernels.hints import Hints, Profile
from kernelopt.kernels.histograms import ChiSquared, Intersection
from kernelopt.kernels.learned import Learned
from kernelopt.kernels.maps import Columns, LengthScales, Mapped
from kernelopt.kernels.nodes import Diffusion, RegularizedLaplacian
from kernelopt.kernels.nystroem import Nystroem
from kernelopt.kernels.precomputed import Precomputed
from kernelopt.kernels.radial import Radial
from kernelopt.kernels.repaired import Repaired
from kernelopt.kernels.stationary import Matern, Periodic, RationalQuadratic
from kernelopt.kernels.strings import (
    Matching,
    Mismatch,
    Spectrum,
    Substrings,
    WeightedDegree,
    Words,
)
from kernelopt.kernels.subsequences import Subsequences
from kernelopt.kernels.trees import Subtree
from kernelopt.kernels.vector import Gaussian, Laplace, Linear, Polynomial, Sigmoid

__all__ = [
    "ChiSquared",
    "Columns",
    "Deformed",
    "Diffusion",
    "Dissimilarity",
    "Exp",
    "Gaussian",
    "Hints",
    "Intersection",
    "Kernel",
    "Laplace",
    "Learned",
    "LengthScales",
    "Linear",
    "Mapped",
    "Matching",
    "Matern",
    "MeanEmbedding",
    "Mismatch",
    "Normalized",
    "Nystroem",
    "Periodic",
    "Polynomial",
    "Precomputed",
    "Profile",
    "Radial",
    "RandomFourier",
    "RationalQuadratic",
    "RegularizedLaplacian",
    "Repaired",
    "ShortestPath",
    "Sigmoid",
    "Spectrum",
    "Subsequences",
    "Substrings",
    "Subtree",
    "WeightedDegree",
    "WeisfeilerLehman",
    "Words",
    "from_function",
    "median_distance",
]
