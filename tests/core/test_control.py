"""Time limits, Ctrl-C, warm starts, progress, threads and processes."""

import io
import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from cases import make, objective

from kernelopt import NotCertifiedWarning, certify, kernels, losses, penalties, solve
from kernelopt.backends.run import Run
from kernelopt.runtime import progress

ROUTES = [
    ("smo", losses.Hinge(), penalties.SquaredNorm()),
    ("smo", losses.Hinge(), penalties.Norm()),
    ("newton", losses.Hinge(), penalties.SquaredNorm()),
    ("newton", losses.Logistic(), penalties.L1()),
]


@pytest.mark.parametrize(("backend", "loss", "penalty"), ROUTES)
def test_ctrl_c_carries_a_solution_from_which_to_resume(monkeypatch, backend, loss, penalty):
    problem, report, calls = make(loss, rows=400, penalty=penalty, lam=1e-3), Run.report, []

    def interrupt(run, *estimates):
        calls.append(report(run, *estimates))
        if len(calls) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Run, "report", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        solve(problem, backend=backend)
    partial = caught.value.solution
    assert partial.status == "interrupted"
    assert len(partial.support) > 0
    again = certify(problem, partial.coef, partial.intercept, partial.dual)
    assert again.gap == pytest.approx(partial.certificate.gap, rel=1e-6)
    assert pickle.loads(pickle.dumps(caught.value)).solution.status == "interrupted"
    resumed = solve(problem, backend=backend, warm_start=partial)
    assert objective(resumed) == pytest.approx(objective(solve(problem)), rel=2e-6)


def test_ctrl_c_while_the_kernel_is_fitted_gives_back_the_warm_start():
    def interrupt(x, z):
        raise KeyboardInterrupt

    problem = make(losses.Hinge())
    earlier = solve(problem)
    slow = problem.replace(kernel=kernels.Nystroem(kernels.from_function(interrupt), 5))
    with pytest.raises(KeyboardInterrupt) as caught:
        solve(slow, warm_start=earlier)
    assert caught.value.solution is earlier


@pytest.mark.parametrize("backend", ["smo", "newton", "primal"])
def test_a_time_limit_gives_the_true_gap_and_keeps_a_warm_start(backend):
    problem = make(losses.Hinge(), rows=100)
    with pytest.warns(NotCertifiedWarning, match="time limit.*warm_start"):
        solution = solve(problem, backend=backend, time_limit=0)
    assert solution.status == "time_limit"
    best = solve(problem)
    assert solution.certificate.dual_objective <= objective(best) < objective(solution)
    assert solve(problem, backend=backend, time_limit=0, warm_start=best).status == "optimal"


@pytest.mark.parametrize(("backend", "loss", "penalty"), ROUTES)
def test_a_warm_start_saves_steps(monkeypatch, backend, loss, penalty):
    problem, steps = make(loss, rows=400, penalty=penalty, lam=1e-3), []
    monkeypatch.setattr(Run, "report", lambda run, *_: steps.append(run.start is not None))
    cold = solve(problem, backend=backend)
    solve(problem, backend=backend, warm_start=cold)
    assert 0 < steps.count(True) <= steps.count(False) / 2
    with pytest.raises(ValueError, match="same rows"):
        solve(make(loss), warm_start=cold)


def test_a_crawling_smo_says_so():
    problem = make(losses.Hinge(), rows=150, kernel=kernels.Linear(), C=1e3)
    problem = problem.replace(X=problem.X * [1e4, 1, 1e-2])
    with pytest.warns(NotCertifiedWarning, match="stalled.*backend='auto'"):
        assert solve(problem, backend="smo", tol=1e-14).status == "stalled"


def test_progress_shows_on_a_terminal_or_when_asked(monkeypatch, capsys):
    problem = make(losses.Hinge())
    solve(problem, progress=False)  # it may have to compile
    monkeypatch.setattr(progress, "_DELAY", 0)
    solve(problem)
    assert capsys.readouterr() == ("", "")
    solve(problem, progress=True)
    assert "smo: gap" in capsys.readouterr().err
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    solve(problem, progress=False)
    assert terminal.getvalue() == ""
    solve(problem)
    assert "gap" in terminal.getvalue()


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Logistic()], ids=str)
def test_answers_repeat_exactly_and_across_threads(loss):
    problem = make(loss, rows=2000, C=1)
    expected = solve(problem, n_jobs=3).coef
    with ThreadPoolExecutor(3) as pool:
        for solution in pool.map(lambda _: solve(problem, n_jobs=3), range(3)):
            np.testing.assert_array_equal(solution.coef, expected)


@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))
)
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_solves_in_worker_processes(method):
    problem = make(losses.Hinge(), rows=2000, C=1)
    expected = solve(problem).coef
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        np.testing.assert_array_equal(pool.submit(solve, problem).result(200).coef, expected)


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Logistic()], ids=str)
def test_memory_stays_far_below_the_gram_matrix(loss):
    solve(make(loss, rows=2000))
    problem = make(loss, rows=6000, C=1)
    tracemalloc.start()
    try:
        solve(problem, memory="20MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25e6  # the Gram matrix takes 288 MB


SCRIPT = """
import numpy as np, kernelopt as ko
X = np.random.default_rng(0).normal(size=(150, 3))
problem = ko.Problem(X, X[:, 0] > 0, kernel=ko.kernels.Gaussian(1), loss=ko.losses.Hinge(), C=1)
assert ko.solve(problem, backend="smo").status == "optimal"
"""


def run_python(code, folder=None, **environment):
    command = [sys.executable, "-c", code]
    result = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def test_importing_loads_no_heavy_library():
    heavy = {"cvxpy", "numba", "sklearn", "matplotlib", "hypothesis", "pandas", "networkx", "scipy"}
    assert not heavy & set(run_python("import sys, kernelopt; print(*sys.modules)").split())


def test_a_solve_by_smo_does_not_load_cvxpy():
    script = SCRIPT + "import sys; ko.solve(problem); print(*sys.modules)"
    assert "cvxpy" not in run_python(script).split()


def test_a_second_process_compiles_nothing():
    exec(SCRIPT)
    log = run_python(SCRIPT, NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in log
    assert "data saved" not in log
    assert "compiling" not in log


def test_compiled_code_with_bounds_checks_on_a_plain_processor(checkout, tmp_path, full_grid):
    if not full_grid:
        pytest.skip("it compiles everything again, which takes minutes; use --full-grid")
    large = "tests/backends/test_large.py"
    chosen = ["tests/gram", large, "-k", "not custom and not l1_working and not False"]
    code = f"import sys, pytest; sys.exit(pytest.main({['-q', '-p', 'no:cacheprovider', *chosen]}))"
    plain = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    log = run_python(code, checkout, **plain, NUMBA_CACHE_DIR=str(tmp_path))
    assert " passed" in log
