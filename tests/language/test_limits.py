"""Time limits, Ctrl-C, warm starts, progress, memory and clusters, by counting work."""

import dataclasses
import functools
import pickle
import tracemalloc

import numpy as np
import pytest
from cases import GAUSSIAN, data, objective
from distributed import Client

from kernelopt import (
    Function,
    Minimize,
    NotCertifiedWarning,
    Problem,
    certify,
    kernels,
    losses,
    solve,
    solving,
)
from kernelopt.backends import newton
from kernelopt.backends.run import Run
from kernelopt.backends.smo.solver import SMO
from kernelopt.runtime import progress
from kernelopt.runtime.clock import Clock

X, Y = data(150)
GRID = X[:40] + 0.05


def monotone(loss, lam=1e-3, constrained=True):
    f = Function(GAUSSIAN, name="f")
    limits = {"slope": f.derivative(GRID, 1) >= 0.05} if constrained else {}
    return Minimize(loss(f(X), Y).mean() + lam * f.norm() ** 2, limits)


def band(loss, lam=1e-3, constrained=True, rows=(X, Y)):
    low, high = Function(GAUSSIAN, name="low"), Function(kernels.Gaussian(0.3), name="high")
    (X, y), penalty = rows, lam * (low.norm() ** 2 + high.norm() ** 2)
    risk = loss(low(X), y - 0.2).mean() + loss(high(X), y + 0.2).mean()
    return Minimize(risk + penalty, {"apart": high(X) >= low(X) + 0.3} if constrained else {})


def meets_constraints(solution):
    if "slope" in solution.problem.constraints:
        return solution["f"].derivative(GRID, 1).min() >= 0.05
    return (solution["high"](X) - solution["low"](X)).min() >= 0.3


@functools.cache
def solved(build, loss):
    return solve(build(loss))


ROUTES = [
    pytest.param(build, loss, backend, id=f"{build.__name__}-{backend}")
    for build in (monotone, band)
    for loss, backend in [(losses.Absolute(), "smo"), (losses.Huber(0.5), "newton")]
]


def assert_true_certificate(solution, best):
    certificate, again = solution.certificate, certify(solution.problem, solution)
    assert not certificate.certified
    assert certificate.lower_bound <= best.certificate.upper_bound
    assert certificate.upper_bound >= best.certificate.lower_bound
    assert (certificate.upper_bound < np.inf) == meets_constraints(solution)
    if certificate.upper_bound < np.inf:
        assert solution[solution.problem.objective] == pytest.approx(certificate.upper_bound)
    assert again.upper_bound == pytest.approx(certificate.upper_bound)
    assert again.lower_bound == pytest.approx(certificate.lower_bound)


@pytest.fixture
def reports(monkeypatch):
    """A list that grows by one at each of a backend's reports. Solves take that as their clock."""
    made, report = [], Run.report

    @dataclasses.dataclass(frozen=True)
    class Counting(Clock):
        @property
        def elapsed(self):
            return float(len(made))

    monkeypatch.setattr(solving, "Clock", Counting)
    monkeypatch.setattr(Run, "report", lambda run, *gap: made.append(gap) or report(run, *gap))
    return made


@pytest.mark.parametrize("backend", ["auto", "smo", "newton", "primal", "dual"])
@pytest.mark.parametrize("build", [monotone, band])
def test_no_time_gives_a_true_certificate_and_keeps_a_warm_start(build, backend):
    best = solved(build, losses.Absolute())
    with pytest.warns(NotCertifiedWarning, match="time limit.*warm_start"):
        solution = solve(best.problem, backend=backend, time_limit=0)
    assert solution.status == "time_limit"
    assert_true_certificate(solution, best)
    assert meets_constraints(solution) == (build is band)  # whose intercepts suffice
    assert solve(best.problem, backend=backend, time_limit=0, warm_start=best).status == "optimal"


@pytest.mark.parametrize(("build", "loss", "backend"), ROUTES)
def test_a_limit_in_mid_solve_gives_a_model_that_meets_the_constraints(
    reports, build, loss, backend
):
    best = solve(build(loss), backend=backend)
    limit = len(reports) // 2
    reports.clear()
    with pytest.warns(NotCertifiedWarning, match="time limit"):
        solution = solve(best.problem, backend=backend, time_limit=limit, tol=1e-9)
    assert (solution.status, len(reports)) == ("time_limit", limit)
    assert_true_certificate(solution, best)
    assert meets_constraints(solution)
    assert objective(solution) < 1.5 * objective(best)


@pytest.mark.parametrize(("build", "loss", "backend"), ROUTES)
def test_ctrl_c_carries_a_solution_from_which_to_resume(monkeypatch, build, loss, backend):
    best, report, calls = solved(build, loss), Run.report, []

    def interrupt(run, *estimates):
        calls.append(report(run, *estimates))
        if len(calls) == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(Run, "report", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        solve(best.problem, backend=backend)
    partial = caught.value.solution
    assert partial.status == "interrupted"
    assert partial.certificate.lower_bound > 0
    assert_true_certificate(partial, best)
    assert pickle.loads(pickle.dumps(caught.value)).solution.status == "interrupted"
    resumed = solve(best.problem, backend=backend, warm_start=partial)
    assert objective(resumed) == pytest.approx(objective(best), rel=2e-6)


@pytest.fixture
def steps(monkeypatch, reports):
    """Solves, and counts SMO's updates or Newton's steps."""
    solvers, begin = [], SMO.__init__
    monkeypatch.setattr(SMO, "__init__", lambda smo, *a: solvers.append(smo) or begin(smo, *a))
    # As in a large problem. The interior-point method, which small ones get, starts afresh.
    monkeypatch.setattr(newton, "_CHEAP_STEP", 0)

    def count(problem, backend, start=None):
        reports.clear()
        solvers.clear()
        solution = solve(problem, backend=backend, warm_start=start)
        return solution, sum(smo.steps for smo in solvers) if backend == "smo" else len(reports)

    return count


@pytest.mark.parametrize("other", [{"lam": 1.1e-3}, {"constrained": False}], ids=["lam", "free"])
@pytest.mark.parametrize(("build", "loss", "backend"), ROUTES)
def test_warm_starts_save_steps(steps, build, loss, backend, other):
    best, cold = steps(problem := build(loss), backend)
    assert steps(build(loss), backend, best)[1] == 0
    solution, warm = steps(problem, backend, solve(build(loss, **other)))
    assert objective(solution) == pytest.approx(objective(best), rel=2e-6)
    # The band moves both functions so far that their free fits are no nearer than 0 is.
    assert 0 < warm < cold or ((build, backend) == (band, "smo") and "constrained" in other)


def test_a_problem_with_constraints_starts_from_its_plain_fit(steps):
    plain = Problem(X, Y, kernel=GAUSSIAN, loss=losses.Absolute(), lam=1e-3)
    start = solve(plain)
    top = start.predict(X).max()
    loose = plain.replace(
        constraints=lambda f, X, y: [f(X) <= top + 1, f.derivative(GRID, 0) <= 99]
    )
    assert steps(loose, "smo", start)[1] == 0 < steps(loose, "smo")[1]


@pytest.mark.parametrize("backend", ["smo", "newton"])
def test_progress_names_the_backend_and_the_gap(monkeypatch, capsys, backend):
    problem = solved(band, losses.Absolute()).problem
    monkeypatch.setattr(progress, "_DELAY", 0)
    monkeypatch.setattr(progress, "_INTERVAL", 0)
    capsys.readouterr()
    solve(problem, backend=backend, progress=False)
    assert capsys.readouterr() == ("", "")
    solve(problem, backend=backend, progress=True)
    shown = capsys.readouterr().err
    assert f"{backend}: gap about" in shown
    assert "nan" not in shown


class Counted(kernels.Kernel):
    """A user's Gaussian kernel, which records how many entries it is asked for, and where."""

    def __init__(self):
        self.entries, self.points = [], set()

    def block(self, X, Z):
        self.entries.append(len(X) * len(Z))
        self.points.update(X[:, 0], Z[:, 0])
        return GAUSSIAN(X, Z)


def ranking(kernel, loss, rows, pairs):
    X, y = data(rows)
    i, j = np.random.default_rng(0).integers(rows, size=(2, pairs))
    f, (i, j) = Function(kernel), (i[i != j], j[i != j])
    return Minimize(loss(f(X[i]) - f(X[j]), y[i] > y[j]).mean() + 1e-2 * f.norm() ** 2)


PAIR_ROUTES = [(losses.Hinge(), "smo"), (losses.Logistic(), "newton")]


@pytest.mark.parametrize(("loss", "backend"), PAIR_ROUTES, ids=str)
def test_the_kernel_is_evaluated_on_points_and_not_on_pairs(loss, backend):
    kernel = Counted()
    solve(ranking(kernel, loss, 100, 3000), backend=backend)
    assert len(kernel.points) == 100
    assert sum(kernel.entries) <= 6 * 100**2  # the pairs' own matrix has 900 times as many


def test_functions_with_one_kernel_share_its_entries():
    def entries(count):
        kernel = Counted()
        functions = [Function(kernel) for _ in range(count)]
        terms = [
            losses.Absolute()(f(X), k * Y).mean() + f.norm() ** 2
            for k, f in enumerate(functions, 1)
        ]
        solve(Minimize(sum(terms), functions[0](X) <= 1))
        return sum(kernel.entries)

    assert entries(4) < 2 * entries(1)


def peak_of(problem, **options):
    tracemalloc.start()
    try:
        solve(problem, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("loss", "backend"), PAIR_ROUTES, ids=str)
def test_memory_holds_no_matrix_over_pairs(loss, backend):
    solve(ranking(GAUSSIAN, loss, 100, 3000), backend=backend)  # it may have to compile
    peak = peak_of(ranking(GAUSSIAN, loss, 500, 10_000), backend=backend, memory="8MB")
    assert peak < 14e6  # the pairs by the rows take 40 MB, and the pairs by the pairs 800 MB


@pytest.mark.parametrize(
    ("loss", "backend"), [(losses.Absolute(), "smo"), (losses.Huber(0.5), "newton")], ids=str
)
def test_memory_holds_no_matrix_over_terms(loss, backend):
    solve(band(loss), backend=backend)
    large = band(loss, 1e-2, rows=data(1200))
    peak = peak_of(large, backend=backend, memory="5MB", tol=1e-3, n_jobs=1)
    assert peak < 8 * 1200**2  # one kernel's matrix; that of the terms takes nine times as much


def test_cvxpy_refuses_what_does_not_fit_in_memory():
    with pytest.raises(ValueError, match="`memory` allows"):
        solve(band(losses.Absolute()), backend="primal", memory="100kB")


class Watched(Client):
    tasks = 0

    def submit(self, *arguments, **options):
        self.tasks += 1
        return super().submit(*arguments, **options)


def test_a_cluster_gives_the_same_certified_objective():
    options = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    X, y = data(2600)
    rising = Problem(
        X, y, kernel=GAUSSIAN, loss=losses.Squared(), lam=1e-2,
        constraints=lambda f, X, y: [f.derivative(GRID, 1) >= 0.05],
    )  # fmt: skip
    with Watched(n_workers=2, threads_per_worker=1, set_as_default=False, **options) as client:
        for problem in (rising, band(losses.Absolute(), 1e-2, rows=(X, y))):
            before = client.tasks
            shared = solve(problem, client=client)
            assert certify(problem, shared).certified
            between = client.tasks
            assert certify(problem, shared, client=client).certified
            assert min(between - before, client.tasks - between) >= 2  # one for each worker
