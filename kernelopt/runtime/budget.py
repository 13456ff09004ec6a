"""How `memory` reaches a kernel's `fit`, which states its size before it allocates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from kernelopt.base.errors import TooLargeError
from kernelopt.base.validation import byte_count, size_text
from kernelopt.runtime.memory import require_memory
from kernelopt.runtime.resources import DEFAULT_MEMORY, Resources

#: Working space of up to this many bytes is granted under any budget.
_GRANTED = 1 << 24
_DEFAULT = byte_count("memory", DEFAULT_MEMORY)


@dataclass
class Budget:
    """`held` of its `memory` bytes are kept by the kernels that have been fitted under it."""

    memory: int
    threads: int
    held: int = 0


_current: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextmanager
def budgeted(resources: Resources) -> Iterator[Budget]:
    """Holds the fitting of kernels within this `with` block to the resources' memory.

    Only less than the default binds them, as whoever asks for a rank of 10,000 has chosen its size.
    """
    budget = Budget(resources.kernel_memory, resources.threads)
    token = _current.set(budget if budget.memory < _DEFAULT else None)
    try:
        yield budget
    finally:
        _current.reset(token)


def room() -> float:
    """The bytes that are left of the budget, if there is one."""
    budget = _current.get()
    return math.inf if budget is None else max(_GRANTED, budget.memory - budget.held)


def keep(size: float) -> None:
    """Takes from the budget what a fitted kernel and its encoded rows will go on holding."""
    if (budget := _current.get()) is not None:
        budget.held += int(size)


def require_room(what: str, size: float, remedy: str, *, each_thread: bool = False) -> None:
    """Raises unless `size` bytes fit in the machine, and in what is left of the budget."""
    require_memory(what, size, remedy)
    if (budget := _current.get()) is None:
        return
    if each_thread:
        size *= budget.threads
    if size > room():
        beside = f" beside the {size_text(budget.held)} of other parts" if budget.held else ""
        raise TooLargeError(
            f"{what} would take {size_text(size)}{beside}, but memory is "
            f"{size_text(budget.memory)}. {remedy} Or raise `memory`."
        )
