"""A user's `block` under a time limit. What it costs is unknown, so it is timed as it goes."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from kernelopt.base.arrays import Array, Rows
from kernelopt.runtime.clock import Clock, paused

#: The entries in the first call, and the factor by which that grows while calls are brief.
_FIRST, _GROWTH = 16, 4
_BRIEF_SECONDS = 0.05


@dataclass
class _Pace:
    """The most entries in one call, and the seconds for each that the last size took."""

    entries: int = _FIRST
    earlier: float = math.inf

    def record(self, entries: int, seconds: float) -> None:
        """Calls also grow while that makes entries cheaper, as it does if a call has a set-up."""
        if 2 * entries > self.entries:
            each = seconds / entries
            if seconds < _BRIEF_SECONDS or each < 0.6 * self.earlier:
                self.entries, self.earlier = _GROWTH * self.entries, each


#: By the kernel's id; None where there is no time limit, so that results depend on no timing.
_paces: ContextVar[dict[int, _Pace] | None] = ContextVar("paces", default=None)


@contextmanager
def pacing(clock: Clock) -> Iterator[None]:
    """Within the block, calls are `paced` if this clock has a limit."""
    token = _paces.set(None if clock.time_limit is None else {})
    try:
        yield
    finally:
        _paces.reset(token)


def paced(kernel: object, block: Callable[[Rows, Rows], Array], X: Rows, Z: Rows) -> Array:
    """`block(X, Z)`; under a time limit, from brief calls with a pause between them."""
    if (paces := _paces.get()) is None:
        return block(X, Z)
    pace = paces.setdefault(id(kernel), _Pace())

    def compute(X: Rows, Z: Rows) -> Array:
        rows, columns = X.shape[0], Z.shape[0]
        if rows * columns <= pace.entries:
            began = time.perf_counter()
            values = block(X, Z)
            pace.record(rows * columns, time.perf_counter() - began)
            return values
        if rows >= columns:
            return np.vstack([compute(half, Z) for half in paused(_halves(X))])
        return np.hstack([compute(X, half) for half in paused(_halves(Z))])

    return compute(X, Z)


def _halves(X: Rows) -> list[Rows]:
    middle = X.shape[0] // 2
    return [X[:middle], X[middle:]]
