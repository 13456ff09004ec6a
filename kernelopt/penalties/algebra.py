"""Sums and positive multiples of norm penalties."""

from dataclasses import dataclass
from typing import Any

from kernelopt.base.arrays import Array
from kernelopt.base.parts import WeightedSum
from kernelopt.penalties.base import RadialPenalty


@dataclass(frozen=True, repr=False)
class Sum(WeightedSum[RadialPenalty], RadialPenalty):
    """A weighted sum of norm penalties, plus a constant."""

    def value(self, r: Array) -> Array:
        return self.add_up(lambda penalty: penalty.value(r))

    def expression(self, r: Any) -> Any:
        return self.add_up(lambda penalty: penalty.expression(r))
