"""Where a result goes. It is checked before the work, so that nothing is lost after it."""

import argparse
import contextlib
import itertools
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernelopt.base.errors import InputError
from kernelopt.cli.libsvm import export
from kernelopt.cli.libsvm.file import is_model_file
from kernelopt.cli.output import note
from kernelopt.cli.readers import Dataset
from kernelopt.storage import models


def require_writable(name: str, sources: list[str]) -> None:
    path = Path(name)
    if path.is_dir() or name.endswith(("/", os.sep)):
        raise InputError(f"-o {name} is a folder. Give the name of a file.")
    if path.exists() and any(os.path.exists(each) and path.samefile(each) for each in sources):
        raise InputError(f"-o {name} is a file that this command reads. Give another name.")
    if path.exists() and not path.is_file():
        return
    folder = path.resolve().parent
    if not folder.is_dir():
        raise InputError(f"-o {name}: there is no folder {path.parent}. Make it first.")
    if not all(os.access(each, os.W_OK) for each in (folder, path) if each.exists()):
        raise InputError(f"-o {name}: there is no permission to write there. Give another name.")


def check(options: argparse.Namespace) -> None:
    if options.output is None:
        return
    require_writable(options.output, [options.data])
    if os.path.isfile(options.output) and not options.force:
        if is_model_file(options.output):
            if options.model_format == "libsvm":
                return
            raise InputError(
                f"-o {options.output} is a LIBSVM model. Add --model-format libsvm to write "
                "another, or --force to replace it by one of kernelopt."
            )
        try:
            models.is_marked_certified(options.output)
        except InputError:
            raise InputError(
                f"-o {options.output} exists, and is not a model that this release reads. Give "
                "another name, or --force to replace it."
            ) from None


def save(model: Any, data: Dataset, certified: bool, options: argparse.Namespace) -> str | None:
    """The file that was written. An uncertified model goes beside a certified one, not over it."""
    if options.output is None:
        return None
    name, layout = options.output, data.layout
    if not (certified or options.force) and _is_protected(name):
        stem, suffix = os.path.splitext(name)
        numbers = itertools.chain([""], itertools.count(2))
        names = (f"{stem}.uncertified{number}{suffix}" for number in numbers)
        name = next(each for each in names if not os.path.exists(each))
        state = "may be" if is_model_file(options.output) else "is"
        note(f"{options.output} {state} certified, and was kept (--force replaces it).")
    fields = {key: getattr(layout, key) for key in ("columns", "target", "roles", "first_index")}
    fields |= {key: x for key in ("serials", "weight", "stripped") if (x := getattr(layout, key))}
    with _first_interrupt_held():
        if options.model_format == "libsvm":
            export.write(model, data, name)
        else:
            models.save(model, name, fields)
    return name


@contextlib.contextmanager
def _first_interrupt_held() -> Iterator[None]:
    """A Ctrl-C that was meant for the fit, and came just too late, must not cost the model."""
    usual = signal.default_int_handler
    if threading.current_thread() is not threading.main_thread() or (
        signal.getsignal(signal.SIGINT) is not usual
    ):
        yield
        return

    def hold(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        note("the model is being saved. Ctrl-C again gives it up.")

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _is_protected(name: str) -> bool:
    try:
        return os.path.isfile(name) and models.is_marked_certified(name)
    except InputError:
        return True
