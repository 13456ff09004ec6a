"""Fitted kernels that correct another by its values against some fixed rows."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

from kernelopt.base.arrays import Array, Rows
from kernelopt.kernels.base import Kernel, Traits, tiled_block, traits
from kernelopt.kernels.wrappers import ByValue, Wrapper


@dataclass(frozen=True, eq=False, repr=False)
class Anchored(ByValue, Wrapper):
    """A fitted `kernel`, prepared `anchors`, and a `basis` with a row for each of those.

    For a precomputed kernel, whose inputs are such values already, `anchors` has no rows.
    """

    anchors: Rows
    basis: Array

    def __post_init__(self) -> None:
        """Any kernel will do, a precomputed one too."""

    def fit(self, X: Rows) -> Kernel:
        return self

    @cached_property
    def _encoded_anchors(self) -> Rows:
        return self.kernel.encode(self.anchors)

    def _similarities(self, encoded: Rows) -> Array:
        if traits(self.kernel).pairwise:
            return encoded
        return tiled_block(self.kernel, encoded, self._encoded_anchors)

    def _traits(self) -> Traits:
        return dataclasses.replace(traits(self.kernel), feature_map=None, explicit=False)
