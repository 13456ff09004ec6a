"""The refusal of an allocation that this machine could not survive."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from kernelopt.base.errors import TooLargeError
from kernelopt.base.validation import size_text

#: Requests below this many bytes are granted without asking the system.
_SMALL = 1 << 26
#: Linux's list of this process's control groups, and where their settings are.
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _limit_files() -> Iterator[Path]:
    """The memory limits of this process's groups and of those above, in cgroup v2 and v1."""
    for line in _OWN_GROUPS.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for each in (group, *group.parents):
            if not controllers:
                yield _GROUPS / each / "memory.max"
            elif "memory" in controllers.split(","):
                yield _GROUPS / "memory" / each / "memory.limit_in_bytes"


def machine_memory() -> int:
    """Bytes of memory, or the limit of the container or batch job, which psutil does not read."""
    import psutil

    memory = psutil.virtual_memory().total
    with suppress(OSError):  # not Linux
        for file in _limit_files():
            with suppress(OSError, ValueError):  # a group hidden from a container, or "max"
                memory = min(memory, int(file.read_text()))
    return memory


def require_memory(what: str, size: float, remedy: str) -> None:
    """Raises if `size` bytes are more than half of the machine's memory, or its container's."""
    if size < _SMALL:
        return
    memory = machine_memory()
    if size > memory / 2:
        raise TooLargeError(
            f"{what} would take {size_text(min(size, 10**30))}, more than half of this machine's "
            f"{size_text(memory)}. {remedy}"
        )
