"""The refusal of an allocation that this machine could not survive."""

import os
from contextlib import suppress
from pathlib import Path

from kernelopt.base.errors import TooLargeError
from kernelopt.base.validation import size_text

#: Requests below this many bytes are granted without asking the system.
_SMALL = 1 << 26
#: Taken as the machine's memory where the system does not tell.
_ASSUMED_MEMORY = 16 << 30
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_memory(what: str, size: float, remedy: str) -> None:
    """Raises if `size` bytes are more than half of the machine's memory, or its container's."""
    if size < _SMALL:
        return
    memory = _ASSUMED_MEMORY
    with suppress(AttributeError, ValueError, OSError):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        memory = min(memory, int(_CONTAINER_LIMIT.read_text()))
    if size > memory / 2:
        raise TooLargeError(
            f"{what} would take {size_text(min(size, 10**30))}, more than half of this machine's "
            f"{size_text(memory)}. {remedy}"
        )
