"""Penalties on the coefficients themselves, which need no positive semi-definite kernel."""

from dataclasses import dataclass

from kernelopt.base.parts import set_fields
from kernelopt.base.validation import number
from kernelopt.penalties.base import Penalty


class CoefficientPenalty(Penalty):
    """l1_ratio |a|_1 + (1 - l1_ratio) |a|^2."""

    l1_ratio: float


@dataclass(frozen=True)
class L1(CoefficientPenalty):
    """|a|_1, the sum of the coefficients' sizes: a model on few rows."""

    l1_ratio = 1.0


@dataclass(frozen=True)
class ElasticNet(CoefficientPenalty):
    """l1_ratio |a|_1 + (1 - l1_ratio) |a|^2."""

    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        set_fields(self, l1_ratio=number("l1_ratio", self.l1_ratio, at_least=0, at_most=1))
