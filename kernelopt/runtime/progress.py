"""A progress line for long work."""

import sys
import time
from typing import Any, Self

from kernelopt.base.errors import InputError

#: Seconds before the line appears unasked, and between its updates.
_DELAY, _INTERVAL = 1.0, 0.2


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Progress:
    """Shows text and the time so far on standard error.

    `show=None` does so only on a terminal or in a notebook, and only once the work is long.
    """

    def __init__(self, show: bool | None) -> None:
        if show not in (None, True, False):
            raise InputError(f"progress must be True, False or None, got {show!r}.")
        self._asked, self._started = bool(show), time.perf_counter()
        self._due = self._started + (0 if show else _DELAY)
        self._line: Any = None
        watched = getattr(sys.stderr, "isatty", bool)() or _in_notebook()
        self._shown = watched if show is None else show

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._line is not None:
            self._line.close()

    def update(self, text: str) -> None:
        now = time.perf_counter()
        if not self._shown or now < self._due:
            return
        self._due = now + _INTERVAL
        if self._line is None:
            from tqdm import tqdm

            self._line = tqdm(bar_format="{desc}", leave=self._asked, file=sys.stderr)
        self._line.set_description_str(f"{text}, {now - self._started:.1f} s")
