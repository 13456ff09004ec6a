"""How long a computation may go on, and whom it tells of its progress."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field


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

    def lap(self) -> "Clock":
        """A clock that starts now, and runs out when this one does."""
        return Clock(self.show, self.time_limit, self.spent + self.elapsed, self.interrupted)
