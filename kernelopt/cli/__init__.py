"""The `kernelopt` command."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from kernelopt.base.errors import KerneloptError
from kernelopt.cli.arguments import make_parser
from kernelopt.cli.output import note
from kernelopt.cli.syntax import as_options

__all__ = ["main"]

_BAD_INPUT, _BUG, _INTERRUPTED, _PIPE_CLOSED = 2, 3, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status: 0 if certified, 1 if not, 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may be outside the locale's encoding
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    options = make_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            status = importlib.import_module(f"kernelopt.cli.{options.command}").run(options)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        note("interrupted.")
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`; Python would flush again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KerneloptError as error:
        note(f"error: {as_options(str(error))}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        note(f"error: {where}{error.strerror or error}.")
    except MemoryError:
        note("error: the memory ran out. Use fewer rows, or a smaller --memory.")
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        note(f"internal error: {error!r}. `python -X dev -m kernelopt ...` shows where.")
        return _BUG
    return _BAD_INPUT
