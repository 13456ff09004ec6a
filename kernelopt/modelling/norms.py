"""A q-norm of several functions' norms: what a power of a sum, or a bound on one, is about."""

from collections.abc import Mapping
from dataclasses import dataclass

from kernelopt.modelling.unknowns import Function


@dataclass(frozen=True, repr=False)
class Norms:
    """The q-norm of the vector with the entries `scales[m] * functions[m].norm()`."""

    functions: tuple[Function, ...]
    scales: tuple[float, ...]
    q: float

    @classmethod
    def of(cls, weights: Mapping[Function, float], q: float) -> "Norms":
        """(sum_m weights_m |f_m|^q)^(1 / q)."""
        return cls(tuple(weights), tuple(weight ** (1 / q) for weight in weights.values()), q)

    def __repr__(self) -> str:
        return f"the {self.q:g}-norm of the norms of {len(self.functions)} functions"


def functions_in(subject: Function | Norms) -> tuple[Function, ...]:
    return subject.functions if isinstance(subject, Norms) else (subject,)
