"""Calls that would block, made so that a time limit or Ctrl-C still ends the wait for them."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from kernelopt.runtime.clock import pause

T = TypeVar("T")

#: Seconds between looks at the clock.
_TICK = 0.05


def in_background(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Calls it on a thread which, unlike an executor's, does not keep the program from ending."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, name="kernelopt-wait", daemon=True).start()
    return future


def is_done(future: Future[Any], *, until: Callable[[], bool] = lambda: False) -> bool:
    """Waits for it, but no longer than `until` holds. The `current_check` may raise meanwhile."""
    while not wait([future], _TICK).done:
        pause()
        if until():
            return False
    return True
