"""Stand-ins for a user's own code, which a model file names but does not hold."""

from typing import Any, NoReturn

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.losses import Loss
from kernelopt.penalties import RadialPenalty


def ask_for(wanted: dict[str, str], purpose: str) -> InputError:
    """The error that asks for code by name; `wanted` gives each name's description."""
    listed = ", ".join(f"{name!r} ({text})" for name, text in wanted.items())
    example = ", ".join(f"{name!r}: ..." for name in wanted)
    return InputError(
        f"To {purpose}, this model needs your own {listed}. A model file holds no code: pass it "
        f"in Python, as kernelopt.load(path, functions={{{example}}})."
    )


class Absent:
    """A function that was not passed to `load`."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self.entry, self.__name__ = entry, str(entry["user"])

    def refuse(self, purpose: str) -> NoReturn:
        raise ask_for({self.__name__: self.entry["text"]}, purpose)

    def __call__(self, *_: Any) -> NoReturn:
        self.refuse("evaluate its objective")

    def __repr__(self) -> str:
        return self.__name__


class AbsentPenalty(Absent, RadialPenalty):
    def value(self, r: Array) -> Array:
        self()


class AbsentLoss(Absent, Loss):
    def __init__(self, entry: dict[str, Any]) -> None:
        super().__init__(entry)
        self.task = entry["task"]

    def value(self, p: Array, y: Array) -> Array:
        self()


class AbsentLink(AbsentLoss):
    """A loss with a `predict` of its own."""

    def predict(self, p: Array) -> Array:
        self.refuse("go from decision values to predictions")


def stand_in(entry: dict[str, Any]) -> Absent:
    if entry["kind"] == "loss":
        return AbsentLink(entry) if entry["link"] else AbsentLoss(entry)
    return AbsentPenalty(entry) if entry["kind"] == "penalty" else Absent(entry)
