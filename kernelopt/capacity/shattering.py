"""Whether hyperplanes in feature space can give a set of points every labelling.

By Radon's theorem they can exactly when the points are affinely independent there (linearly, with
no intercept). If sum_i v_i phi(x_i) = 0 and sum_i v_i = 0, then sum_i v_i p_i = 0 for every
model, so no model has the signs of v. One eigenvector thus does the work of 2^n solves.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import EPS, Array, dense, is_sparse
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.base.lazy import linalg
from kernelopt.capacity.geometry import checked_source, psd_gram
from kernelopt.gram import GramSource
from kernelopt.kernels import Kernel
from kernelopt.kernels.base import known_profile, traits
from kernelopt.kernels.definite import looks_float32
from kernelopt.runtime.resources import Resources

_MOST_POINTS = 1000
#: Rounding in an entry of a matrix with a unit diagonal, in machine epsilons.
_ENTRY_ERROR = 8


@dataclass(frozen=True, eq=False, repr=False)
class Shattering:
    """The result of `shatters`, which is true exactly when the points are shattered.

    Attributes:
        labelling: A label of -1 or +1 for each point that no hyperplane gives, or None.
    """

    labelling: Array | None

    def __bool__(self) -> bool:
        return self.labelling is None

    def __repr__(self) -> str:
        if self.labelling is None:
            return "Shattered: hyperplanes give every labelling"
        return f"Not shattered: no hyperplane gives the labelling {self.labelling}"


def shatters(kernel: Kernel, X: Any, *, fit_intercept: bool = True) -> Shattering:
    """Whether the kernel's classifiers can give the rows of X every labelling, for 1,000 at most.

    The answer is exact for the Gaussian, the Laplace and the other built-in functions of a
    distance, which shatter any distinct points. For other kernels it rests on the rank of the Gram
    matrix in float64: a labelling fails if its margin is below about 1e-7 of the points' lengths.

    Args:
        kernel: A positive semi-definite kernel.
        X: The points.
        fit_intercept: If false, only hyperplanes through the origin count.
    """
    if not isinstance(fit_intercept, bool | np.bool_):
        raise InputError(f"fit_intercept must be True or False, got {fit_intercept!r}.")
    source = checked_source(kernel, X)
    if (size := source.rows.shape[0]) > _MOST_POINTS:
        raise TooLargeError(
            f"shatters takes at most {_MOST_POINTS:,} points, but X has {size:,}. Try a subset: "
            "if that is not shattered, neither is X."
        )
    profile = known_profile(source.fitted)
    if profile is not None and profile.pairing != "dot":  # strictly positive definite
        return Shattering(_split_twins(source.encoded))
    dependence = _dependence(source, bool(fit_intercept))
    if dependence is None:
        return Shattering(None)
    signs = np.where(dependence < 0, -1, 1)
    return Shattering(signs * signs[0])


def _split_twins(rows: Any) -> Array | None:
    """A labelling that gives two equal rows different labels."""
    if is_sparse(rows):
        rows = dense(rows[:, np.unique(np.append(rows.indices, 0))])
    first = np.unique(rows + 0.0, axis=0, return_index=True)[1]  # adding 0 turns -0.0 into 0.0
    if len(first) == len(rows):
        return None
    return np.where(np.isin(np.arange(len(rows)), first), 1, -1)


def _dependence(source: GramSource, fit_intercept: bool) -> Array | None:
    """A vector with the signs of a dependence among the points, if they have one."""
    known = traits(source.fitted)
    if known.explicit and not is_sparse(source.encoded):
        # Neither a column's unit nor, given an intercept, its origin affects what is separable.
        features = source.encoded - source.encoded[0] if fit_intercept else source.encoded
        largest = np.abs(features).max(axis=0)
        features = features / np.where(largest > 0, largest, 1)
        matrix = features @ features.T
    else:
        with Resources() as resources:
            matrix = psd_gram(source, resources).square(np.arange(source.rows.shape[0]))
    float32 = not known.psd and looks_float32(matrix)
    if fit_intercept:  # a constant feature of a typical length
        positive = np.diagonal(matrix)[np.diagonal(matrix) > 0]
        matrix = matrix + (np.median(positive) if len(positive) else 1.0)
    lengths = np.sqrt(np.where(np.diagonal(matrix) > 0, np.diagonal(matrix), 1))
    values, vectors = linalg.eigh(matrix / lengths / lengths[:, None], subset_by_index=(0, 0))
    noise = _ENTRY_ERROR * (float(np.finfo(np.float32).eps) if float32 else EPS) * len(matrix)
    return vectors[:, 0] if values[0] <= noise else None
