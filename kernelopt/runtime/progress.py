"""A progress line for long work, and the notice that code is being compiled."""

import sys
import time
from contextlib import suppress
from enum import Enum
from typing import Any, Self

from kernelopt.base.errors import InputError

#: Seconds before the line appears unasked, and between its updates.
_DELAY, _INTERVAL = 1.0, 0.2
_COMPILING = "kernelopt: compiling for this machine. This takes some seconds, on first use only."
#: The `Progress` blocks now open that may give that notice, and whether one has.
_open: list["Progress"] = []
_announced = False


class Show(Enum):
    """For a caller that wants no line, but whose user has not asked for silence."""

    NOTICE_ONLY = "notice only"


def announce_compiling() -> None:
    """Says so once in a process, on any standard error, during work that need not be silent."""
    global _announced
    if _announced or not _open or sys.stderr is None:
        return
    from tqdm import tqdm

    _announced = True
    with suppress(OSError, ValueError):  # a broken pipe or a closed file
        tqdm.write(_COMPILING, file=sys.stderr, nolock=True)  # above a line that is showing
        sys.stderr.flush()


def _on_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Progress:
    """Shows text and the time so far on standard error.

    `show=None` does so only on a terminal or in a notebook, and only once the work is long.
    False also withholds the notice of compilation.
    """

    def __init__(self, show: bool | Show | None) -> None:
        if show not in (None, True, False, Show.NOTICE_ONLY):
            raise InputError(f"progress must be True, False or None, got {show!r}.")
        self._silent = show is not None and not show
        if show is Show.NOTICE_ONLY:
            show = False
        self._asked, self._started = bool(show), time.perf_counter()
        self._due = self._started + (0 if show else _DELAY)
        self._line: Any = None
        self._shown = (_on_terminal() or _in_notebook()) if show is None else show

    def __enter__(self) -> Self:
        if not self._silent:
            _open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        if self in _open:
            _open.remove(self)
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
