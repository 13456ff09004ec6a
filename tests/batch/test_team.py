import threading

import pytest
from threadpoolctl import threadpool_info

from kernelopt.batch import Team


def test_workers_divide_the_cores_and_the_memory():
    meeting = threading.Barrier(2, timeout=30)

    def task(_, resources):
        meeting.wait()
        blas = {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
        return resources.threads, resources.memory, blas

    with Team(n_jobs=4, memory=1200) as team:
        assert team.map(task, "ab", held=200) == dict.fromkeys((0, 1), (2, 500, {1}))


def test_work_that_is_not_thread_safe_stays_on_the_caller_s_thread():
    with Team(n_jobs=4) as team:
        found = team.map(lambda *_: threading.get_ident(), range(8), threaded=False)
    assert set(found.values()) == {threading.get_ident()}


def test_ctrl_c_keeps_what_was_finished_and_an_error_is_raised():
    def task(item, _):
        if isinstance(item, BaseException):
            raise item
        return item

    with Team(n_jobs=1) as team:
        assert team.map(task, ["done", KeyboardInterrupt(), "not begun"]) == {0: "done"}
    assert team.interrupted
    with Team(n_jobs=2) as team, pytest.raises(ZeroDivisionError):
        team.map(task, ["done", ZeroDivisionError()])
