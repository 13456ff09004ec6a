"""Calls in a child process, and the cvxpy solvers that run there."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cases import make, objective

from kernelopt import NotCertifiedWarning, losses, solve
from kernelopt.backends.conic import attempts
from kernelopt.runtime import child
from kernelopt.runtime.clock import checking


class Enough(Exception):
    pass


def test_a_child_is_kept_for_the_next_call_from_any_thread(capfd):
    first = child.call_in_child(os.getpid)
    assert first != os.getpid()
    assert child.call_in_child(lambda: print("noise") or os.write(1, b"noise")) == 5
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(child.call_in_child, os.getpid).result() == first
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("function", "words"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(3), "ended")]
)
def test_a_failure_is_reported_and_the_next_call_works(function, words):
    with pytest.raises(ChildProcessError, match=words):
        child.call_in_child(function)
    assert child.call_in_child(abs, -2) == 2


def test_a_check_that_raises_kills_the_child():
    def stop():
        raise Enough

    child.call_in_child(abs, 0)
    process = child._idle[os.getpid()][-1].process
    with pytest.raises(Enough), checking(stop):
        child.call_in_child(time.sleep, 1000)
    assert process.returncode is not None


@pytest.mark.parametrize("loss", [losses.Huber(), losses.LogCosh()], ids=str)
def test_a_program_comes_back_from_the_child_as_it_would_here(loss, monkeypatch):
    problem = make(loss, rows=20)
    here = solve(problem, backend="dual")
    monkeypatch.setattr(attempts, "_SMALL", 0)
    assert objective(solve(problem, backend="dual")) == pytest.approx(objective(here), rel=1e-12)


def test_a_solver_that_overlooks_the_limit_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(attempts, "_solve_copy", lambda *_: time.sleep(1000))
    with pytest.warns(NotCertifiedWarning, match="time limit"):
        solve(make(losses.Hinge()), backend="primal", solver="SCS", time_limit=0.1)


#: The solver never ends by itself. The script has no `__main__` guard.
SCRIPT = """
import numpy as np, kernelopt as ko, signal
from kernelopt.backends import conic
from kernelopt.runtime import background
signal.signal(signal.SIGINT, signal.default_int_handler)
conic._SETTINGS["SCS"] = ({"eps_abs": 1e-300, "eps_rel": 1e-300, "max_iters": 10**9},)
background.pause = lambda: print("waiting", flush=True)
X = np.random.default_rng(0).normal(size=(50, 3))
problem = ko.Problem(X, X[:, 0] > 0, kernel=ko.kernels.Gaussian(1), loss=ko.losses.Hinge(), C=1)
try:
    ko.solve(problem, backend="dual", solver="SCS")
except KeyboardInterrupt as interrupt:
    print(type(interrupt).__name__)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="SIGINT cannot be sent to one process")
def test_ctrl_c_ends_a_solver_that_swallows_it(checkout):
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(command, cwd=checkout, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "waiting\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=100)[0].split()[-1] == "Interrupted"
        finally:
            process.kill()
