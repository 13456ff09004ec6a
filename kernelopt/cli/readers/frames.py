"""Parquet and Excel files. pandas writes them as CSV, so that all tables follow the same rules."""

import io
from dataclasses import replace

from kernelopt.base.errors import InputError
from kernelopt.base.validation import listed
from kernelopt.cli.readers.dataset import Request
from kernelopt.runtime.memory import require_memory


def as_table(data: bytes, kind: str, request: Request) -> tuple[str, Request]:
    """The text, and how to read it."""
    import pandas as pd

    try:
        if kind == "excel":
            book = pd.ExcelFile(io.BytesIO(data))
            sheet, sheets = request.sheet or book.sheet_names[0], listed(book.sheet_names)
            if sheet not in book.sheet_names:
                raise InputError(f"it has no sheet {sheet!r}. Its sheets are {sheets}.")
            if len(book.sheet_names) > 1 and not request.sheet:
                request.notes.append(f"the first sheet was read. --sheet takes any of {sheets}.")
            frame = pd.read_excel(book, sheet, header=None, dtype=object, keep_default_na=False)
        else:
            frame = pd.read_parquet(io.BytesIO(data))
            frame = frame.astype(dict.fromkeys(frame.select_dtypes("floating"), float))
            if index := tuple(str(name) for name in frame.index.names if name is not None):
                request.notes.append(f"its index is no feature: {listed(index)}.")
                frame = frame.reset_index(list(index), allow_duplicates=True)
            request = replace(request, header=1, ignore=request.ignore + index)
    except ImportError:
        raise InputError(f'{kind} files need an extra: pip install ".[tables]".') from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each engine has its own
        raise InputError(f"it is not a readable {kind} file: {error}. Save it again.") from None
    require_memory("parsing it", 64 * frame.size, "Use fewer rows.")
    text = frame.to_csv(index=False, header=kind == "parquet", lineterminator="\n")
    return text, replace(request, separator=",", no_quoting=False)
