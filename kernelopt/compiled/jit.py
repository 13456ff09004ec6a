"""The decorators that all compiled functions use."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from kernelopt.compiled.cache import enable_caching

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise. Infinities and NaN keep their meaning, which
# numba's blanket `fastmath=True` would take away.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_IN_ORDER = _OPTIONS | {"fastmath": False}
_INLINE = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _cache_key() -> str:
    """Covers what numba's cache overlooks: callees and options here, and bounds checking."""
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        if source.stem not in ("__init__", "cache"):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:8]


_CACHE_KEY = _cache_key()


def _cached(function: F, options: dict[str, Any]) -> F:
    function.__qualname__ += f"_{_CACHE_KEY}"  # numba names the cache file after this
    dispatcher = numba.njit(**options)(function)
    enable_caching(dispatcher, function)
    return cast(F, dispatcher)


def compiled(function: F) -> F:
    """Compiles a function that releases the GIL, cached on disk if any folder is writable.

    It may call compiled functions of its own file and of this package only, or edits to them
    would leave its cached code stale. It cannot be interrupted, so its work must be bounded.
    """
    return _cached(function, _OPTIONS)


def compiled_in_order(function: F) -> F:
    """Like `compiled`, but every floating-point operation is done exactly as written."""
    return _cached(function, _IN_ORDER)


def inlined(function: F) -> F:
    """Compiles a helper that only compiled code calls. It may not make or return an array.

    Counting references to its arguments would take atomic operations in every hot loop.
    """
    return cast(F, numba.njit(**_INLINE, **_OPTIONS)(function))


def inlined_in_order(function: F) -> F:
    """Like `inlined`, but every floating-point operation is done exactly as written."""
    return cast(F, numba.njit(**_INLINE, **_IN_ORDER)(function))
