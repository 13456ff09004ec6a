import contextlib
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from kernelopt.batch import Pool


def test_workers_divide_the_cores_and_the_memory():
    meeting = threading.Barrier(2, timeout=30)

    def task(_, resources):
        meeting.wait()
        blas = {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
        return resources.threads, resources.memory, blas

    with threadpool_limits(2), Pool(n_jobs=4, memory=1200) as pool:
        assert pool.map(task, "ab", held=200) == dict.fromkeys((0, 1), (2, 500, {1}))


def test_work_that_is_not_thread_safe_stays_on_the_caller_s_thread():
    with Pool(n_jobs=4) as pool:
        found = pool.map(lambda *_: threading.get_ident(), range(8), threaded=False)
    assert set(found.values()) == {threading.get_ident()}


def test_ctrl_c_keeps_what_was_finished_and_an_error_is_raised():
    def task(item, _):
        if isinstance(item, BaseException):
            raise item
        return item

    with Pool(n_jobs=1) as pool:
        assert pool.map(task, ["done", KeyboardInterrupt(), "not begun"]) == {0: "done"}
    assert pool.interrupted
    with Pool(n_jobs=2) as pool, pytest.raises(ZeroDivisionError):
        pool.map(task, ["done", ZeroDivisionError()])


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failure_stops_the_other_threads_and_waits_for_them(error):
    meeting, caller, ended = threading.Barrier(2, timeout=30), threading.get_ident(), []

    def task(*_):
        meeting.wait()
        if threading.get_ident() == caller:
            raise error
        ended.append(pool.clock.interrupted.wait(30))

    with Pool(n_jobs=2) as pool, contextlib.suppress(ZeroDivisionError):
        pool.map(task, range(9))
    assert ended == [True]
