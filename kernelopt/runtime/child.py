"""Calls in another Python process, for native code that nothing but killing it will stop.

The process is a plain subprocess that reads calls from a pipe. Unlike multiprocessing's, it does
not import the user's script, and any thread or worker process may start one. It is kept for the
next call, and ends when the pipe closes, so it does not outlive its parent.
"""

import atexit
import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from kernelopt.runtime.background import in_background, is_done
from kernelopt.runtime.parcel import dumps

T = TypeVar("T")


class _Child:
    def __init__(self) -> None:
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )

    def exchange(self, message: bytes) -> tuple[Any, str]:
        try:
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.process.kill()
            return None, f"its process ended with status {self.process.wait()}"

    def kill(self) -> None:
        with contextlib.suppress(OSError), self.process:  # which closes the pipes, and waits
            self.process.kill()


#: By the parent's process id, as a fork must not use those that it inherits.
_idle: defaultdict[int, list[_Child]] = defaultdict(list)


def _take() -> _Child:
    while True:
        try:
            child = _idle[os.getpid()].pop()
        except IndexError:
            return _Child()
        if child.process.poll() is None:
            return child
        child.kill()


@atexit.register
def end_children() -> None:
    for child in _idle.pop(os.getpid(), []):
        child.kill()


def call_in_child(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`. Ctrl-C, or a `current_check` that raises, kills it at once.

    Raises:
        ChildProcessError: If the function raises, or the process dies.
    """
    child = _take()
    try:
        reply = in_background(child.exchange, dumps((function, arguments), ()))
        is_done(reply)
        value, fault = reply.result()
        if fault:
            raise ChildProcessError(fault)
    except BaseException:
        child.kill()
        raise
    _idle[os.getpid()].append(child)
    return value


def serve() -> None:
    """The child's loop. Whatever is printed is dropped, and Ctrl-C is for the parent to act on."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # On Windows, loading SciPy's libraries waits for any read of standard input to end.
    calls = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                messages.put(pickle.load(calls))
        finally:
            os._exit(0)

    in_background(listen)
    while True:
        replies.write(_answer(messages.get()))
        replies.flush()


def _answer(message: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(message)
        return pickle.dumps((function(*arguments), ""))
    except BaseException as error:
        return pickle.dumps((None, f"{type(error).__name__}: {error}"))
