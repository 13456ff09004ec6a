"""How long a computation may go on, and whom it tells of its progress."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")

#: Seconds past the limit that are left to work that may be about to end, as a small problem's is.
GRACE = 0.25


class Unready(Exception):
    """The time was up before the kernel had been fitted, applied to the rows and checked."""


def go_on() -> None:
    """The check of work that must be finished."""


_check: ContextVar[Callable[[], None]] = ContextVar("check", default=go_on)


def current_check() -> Callable[[], None]:
    """What long work in this thread is to call between its parts. It may raise, to end the work."""
    return _check.get()


def pause() -> None:
    current_check()()


def paused(pieces: Iterable[T]) -> Iterator[T]:
    """The pieces of some work, with a `pause` before each but the first."""
    check = current_check()
    for number, piece in enumerate(pieces):
        if number:
            check()
        yield piece


def spans(count: int, step: int) -> Iterator[slice]:
    """`paused` slices that cover `count` items, `step` at a time but at least one."""
    step = max(1, step)
    return paused(slice(start, min(start + step, count)) for start in range(0, count, step))


@contextmanager
def checking(check: Callable[[], None]) -> Iterator[None]:
    """Within the block, this is the `current_check`."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


@dataclass(frozen=True)
class Clock:
    """It starts when it is made.

    Attributes:
        show: Takes a line about the progress.
        spent: Seconds of the `time_limit` that had gone before it started.
        interrupted: Is set to stop the work from another thread.
    """

    show: Callable[[str], None] = lambda text: None
    time_limit: float | None = None
    spent: float = 0.0
    interrupted: threading.Event = field(default_factory=threading.Event)
    started: float = field(default_factory=time.perf_counter)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    @property
    def time_left(self) -> float:
        return math.inf if self.time_limit is None else self.time_limit - self.spent - self.elapsed

    def check_preparation(self) -> None:
        """The check under which a kernel is made ready."""
        if self.time_left < -GRACE:
            raise Unready

    @property
    def is_overtime(self) -> bool:
        return self.time_left < -GRACE or self.interrupted.is_set()

    def run_out(self) -> "Clock":
        """The same clock, with its limit at this moment."""
        return Clock(self.show, self.spent + self.elapsed, self.spent, started=self.started)

    @property
    def has_run_out(self) -> bool:
        """Whether the time is up, or the work was interrupted."""
        return self.interrupted.is_set() or self.time_left <= 0

    def lap(self) -> "Clock":
        """A clock that starts now, and runs out when this one does."""
        return Clock(self.show, self.time_limit, self.spent + self.elapsed, self.interrupted)
