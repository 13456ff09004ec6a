"""Cores, memory and BLAS limits on machines unlike this one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
import threadpoolctl

from kernelopt.base.errors import TooLargeError
from kernelopt.runtime import memory, resources
from kernelopt.runtime.resources import Resources, single_threaded_blas, thread_count


def test_cores_are_joblib_s_within_a_worker_s_share(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("joblib.cpu_count", lambda: 6)
    assert [thread_count(n) for n in (None, -1, -2, -9, 9)] == [6, 6, 5, 1, 9]
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert thread_count(None) == 4


@pytest.mark.parametrize(
    ("groups", "files", "gigabytes"),
    [
        (None, {}, 64),
        ("0::/", {"memory.max": "max"}, 64),
        ("0::/", {"memory.max": 2e9}, 2),
        ("0::/job/step", {"job/memory.max": 3e9, "job/step/memory.max": "max"}, 3),
        ("3:cpu:/\n2:memory:/docker/abc\n0::/", {"memory/memory.limit_in_bytes": 4e9}, 4),
        ("2:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 64),
    ],
    ids=["not Linux", "no limit", "container", "batch job", "v1 container", "v1 without limit"],
)
def test_memory_is_the_least_limit(tmp_path, monkeypatch, groups, files, gigabytes):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * 10**9))
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    if groups is not None:
        (tmp_path / "own").write_text(groups + "\n")
    for name, limit in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit if limit == 'max' else int(limit)}\n")
    memory.require_memory("It", 0.49e9 * gigabytes, "")
    with pytest.raises(TooLargeError, match="more than half"):
        memory.require_memory("It", 0.51e9 * gigabytes, "")


class Blas(threadpoolctl.LibController):
    """A library of eight threads, whose limit is kept in `state`."""

    user_api, internal_api = "blas", "imitation"

    def __new__(cls, state):
        library = super().__new__(cls)
        vars(library).update(state=state, filepath=repr(type(state)), prefix="imitation")
        return library

    __init__ = get_version = lambda *_: None

    def get_num_threads(self):
        return getattr(self.state, "limit", 8)

    def set_num_threads(self, num_threads):
        self.state.limit = num_threads


@pytest.fixture
def limits(monkeypatch):
    """Reads the limits of a library that has one for the process, and of one like MKL."""
    libraries = [Blas(SimpleNamespace()), Blas(threading.local())]
    monkeypatch.setattr(
        threadpoolctl.ThreadpoolController,
        "__init__",
        lambda controller: setattr(controller, "lib_controllers", libraries),
    )
    resources._blas_libraries.cache_clear()
    yield lambda: [library.num_threads for library in libraries]
    resources._blas_libraries.cache_clear()


def test_the_pool_s_threads_are_limited_too(limits):
    meeting = threading.Barrier(3, timeout=30)

    def task(_):
        meeting.wait()
        return limits()

    with Resources(n_jobs=3) as pool, single_threaded_blas():
        assert pool.map(task, range(3)) == [[1, 1]] * 3
    assert limits() == [8, 8]


def test_overlapping_solves_each_get_their_limits_back(limits):
    first, second = single_threaded_blas(), single_threaded_blas()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert (limits(), other.submit(limits).result()) == ([1, 8], [1, 1])
        other.submit(second.__exit__, None, None, None).result()
        assert limits() == other.submit(limits).result() == [8, 8]
