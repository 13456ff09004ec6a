"""Making an indefinite kernel positive semi-definite, on request and in the open."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index, Rows
from kernelopt.base.parts import require_part
from kernelopt.base.validation import choice
from kernelopt.kernels.anchored import Anchored
from kernelopt.kernels.base import FeatureKernel, Kernel, Recipe, Traits, tiled_block, traits
from kernelopt.kernels.cubic import EIGEN_PRODUCTS, product, stoppable
from kernelopt.kernels.definite import looks_rounded, require_symmetric
from kernelopt.kernels.distances import distances
from kernelopt.kernels.rows import Bundle
from kernelopt.runtime.budget import keep, require_room
from kernelopt.runtime.clock import spans

_METHODS = ("clip", "flip", "shift")
#: Two inputs are the same to a kernel if this many random sums of their values agree this closely.
_PROBES, _ALIKE = 4, 256 * EPS
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Repaired(Recipe):
    """A PSD kernel made from any symmetric one, by changing the training matrix's eigenvalues.

    The same change is applied at prediction, and the certificate, which is for the repaired
    kernel, names it. It takes an eigendecomposition: cubic time in the number of rows.

    Args:
        kernel: Any kernel, a precomputed one too.
        method: "clip" sets negative eigenvalues to zero, which gives the nearest PSD matrix.
            "flip" changes their sign. "shift" raises them all, by adding a constant to k(x, z)
            wherever x and z are the same input.
    """

    kernel: Kernel
    method: str = "clip"

    def __post_init__(self) -> None:
        require_part("kernel", self.kernel, Kernel, "kernels.Sigmoid(0.1) or kernels.Precomputed()")
        choice("method", self.method, _METHODS)

    def prepare(self, X: Any) -> Rows:
        return self.kernel.prepare(X)

    def fit(self, X: Rows) -> Kernel:
        size = X.shape[0]
        require_room(
            f"Repairing a kernel on {size:,} rows",
            48 * size**2,
            "Use fewer rows, or penalties.L1() or penalties.ElasticNet(...), which need no repair.",
        )
        kernel = self.kernel.fit(X)
        if size == 0:
            return kernel
        encoded = kernel.encode(X)
        gram = tiled_block(kernel, encoded, encoded)
        require_symmetric(kernel, gram, np.arange(size), looks_rounded(gram))
        anchors = X[:0] if traits(kernel).pairwise else X
        if self.method == "shift":
            return _shifted(kernel, anchors, gram)
        basis, lowest = stoppable(EIGEN_PRODUCTS * size**3, _projection, gram, self.method)
        keep(2 * basis.nbytes)
        return Projected(kernel, anchors, basis, self.method, lowest)

    def _traits(self) -> Traits:
        known = traits(self.kernel)
        return Traits(psd=True, pairwise=known.pairwise, assumptions=known.assumptions)


def _projection(gram: Array, method: str) -> tuple[Array, float]:
    """The basis of a `Projected` kernel, and the lowest eigenvalue."""
    values, vectors = np.linalg.eigh((gram + gram.T) / 2)
    sizes = np.abs(values) if method == "flip" else values
    kept = sizes > len(gram) * EPS * np.abs(values).max()
    basis = vectors[:, kept] / np.sqrt(sizes[kept]) if kept.any() else np.zeros((len(gram), 1))
    return np.ascontiguousarray(basis), float(values[0])


@dataclass(frozen=True, eq=False, repr=False)
class Projected(FeatureKernel, Anchored):
    """A clipped or flipped kernel. Its features are kernel(x, anchors) @ V |eigenvalues|^-1/2."""

    method: str
    eigenvalue: float

    def encode(self, X: Rows) -> Rows:
        return product(self._similarities(self.kernel.encode(X)), self.basis)

    def _traits(self) -> Traits:
        note = (
            f"the kernel is repaired by '{self.method}' of its negative eigenvalues "
            f"(the lowest was {self.eigenvalue:.3g})"
        )
        return Traits(psd=True, explicit=True, assumptions=(*traits(self.kernel).assumptions, note))

    def __repr__(self) -> str:
        return repr(Repaired(self.kernel, self.method))


def _first_alike(similarities: Array, probes: Array, marks: Array) -> Index:
    """For each row of kernel values, the first training row that has the same ones, or -1."""
    found = np.empty(len(similarities), np.intp)
    for span in spans(len(found), _ROWS_AT_ONCE):
        rows = similarities[span]
        reach = _ALIKE * _PROBES * len(marks) ** 0.5 * np.abs(rows).max(axis=1, keepdims=True)
        alike = distances(rows @ probes, marks, "cityblock") <= reach
        found[span] = np.where(alike.any(axis=1), alike.argmax(axis=1), -1)
    return found


def _shifted(kernel: Kernel, anchors: Rows, gram: Array) -> Kernel:
    probes = np.random.default_rng(0).normal(size=(len(gram), _PROBES))
    marks = gram @ probes
    groups = _first_alike(gram, probes, marks)
    distinct = np.unique(groups)
    symmetric = (gram + gram.T)[np.ix_(distinct, distinct)] / 2
    values = stoppable(2 * len(distinct) ** 3, np.linalg.eigvalsh, symmetric)
    shift = max(0.0, 8 * EPS * np.abs(values).max() - values[0])
    return Shifted(kernel, anchors, probes, marks, groups, float(shift))


@dataclass(frozen=True, eq=False, repr=False)
class Shifted(Anchored):
    """kernel(x, z), plus `shift` if both are the same training input.

    An input is recognised by its kernel values, so this works on a precomputed matrix too. It is
    PSD on the training rows only, where `solve` checks it.

    Attributes:
        marks: The training matrix times `basis`, which is random.
        groups: For each training row, the first that is the same input.
    """

    marks: Array
    groups: Index
    shift: float

    def encode(self, X: Rows) -> Rows:
        encoded = self.kernel.encode(X)
        indices = _first_alike(self._similarities(encoded), self.basis, self.marks)
        if not self._traits().pairwise:
            return Bundle(encoded, indices)
        return encoded + self.shift * (indices[:, None] == self.groups)

    def block(self, X: Rows, Z: Rows) -> Array:
        if self._traits().pairwise:
            return self.kernel.block(X, Z)
        same = (X.parts[1][:, None] == Z.parts[1]) & (Z.parts[1] >= 0)
        return super().block(X.parts[0], Z.parts[0]) + self.shift * same

    def diagonal(self, X: Rows) -> Array:
        if self._traits().pairwise:
            return self.kernel.diagonal(X)
        return super().diagonal(X.parts[0]) + self.shift

    __hints__ = Anchored._hints_of_other_values

    def _traits(self) -> Traits:
        known = super()._traits()
        note = f"the kernel is repaired by a 'shift' of its eigenvalues by {self.shift:.3g}"
        return dataclasses.replace(known, psd=False, assumptions=(*known.assumptions, note))

    def __repr__(self) -> str:
        return repr(Repaired(self.kernel, "shift"))
