"""Fits on worker processes, through joblib's backends."""

import os
import threading
import time

import joblib
import numpy as np
import psutil
import pytest
from sklearn.datasets import make_blobs
from sklearn.model_selection import LeaveOneOut, cross_val_score

from kernelopt import (
    KerneloptError,
    NotCertifiedWarning,
    NotPSDError,
    Problem,
    kernels,
    losses,
    svm,
)
from kernelopt.batch import Pool
from kernelopt.batch.stacks import Stacks
from kernelopt.estimators import KernelClassifier, KernelRegressor
from kernelopt.runtime.cluster import Cluster
from kernelopt.runtime.parcel import LARGE
from kernelopt.tuning import TuningWarning, tune

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore:The best point is on")

X, Y = make_blobs(200, n_features=4, centers=5, cluster_std=3, random_state=0)
#: 3.2 MB, beside which all other messages are small.
WIDE = np.tile(X, 500) / 500**0.5
KERNEL = kernels.Gaussian(0.03)
PROBLEM = Problem(X, Y % 2, kernel=KERNEL, loss=losses.Hinge(), C=1)
GRID = {"C": [0.1, 1, 10], "kernel__gamma": [0.01, 0.03, 0.1]}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def on(client):
    return joblib.parallel_config(backend="dask", client=client)


@pytest.fixture
def solves_here(monkeypatch):
    solved, alone, stacked = [], Pool.solve, Stacks._stack
    monkeypatch.setattr(Pool, "solve", lambda *a, **k: solved.append(1) or alone(*a, **k))
    monkeypatch.setattr(Stacks, "_stack", lambda s, some: solved.extend(some) or stacked(s, some))
    return solved


@pytest.fixture
def traffic(monkeypatch):
    """The sizes of the messages that this process's client writes to its connections."""
    from distributed.comm.tcp import TCP

    sizes, real = [], TCP.write

    async def write(self, *args, **options):
        size = await real(self, *args, **options)
        if "client" in (self.name or "").lower() or "scatter" in (self.name or ""):
            sizes.append((self.name, size))
        return size

    monkeypatch.setattr(TCP, "write", write)
    return sizes


def test_tuning_runs_on_the_workers_and_sends_the_data_once(client, solves_here, traffic):
    problem = PROBLEM.replace(X=WIDE)
    here = tune(problem, GRID, scoring="neg_loss", tol=1e-8)  # first, so that it alone compiles
    solves_here.clear()
    with on(client):
        there = tune(problem, GRID, scoring="neg_loss", tol=1e-8)
    assert len(solves_here) == 1  # the refit
    assert WIDE.nbytes < sum(size for _, size in traffic) < 1.2 * WIDE.nbytes
    np.testing.assert_allclose(there.scores, here.scores, rtol=1e-4)
    assert there.best_params == here.best_params
    assert set(there.table["status"]) == {"optimal"}


def test_every_worker_takes_part(client):
    with on(client):
        found = tune(PROBLEM, GRID, cv=0.3, scoring=lambda *_: os.getpid())
    assert set(found.scores.ravel()) == set(client.run(os.getpid).values())


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (KernelClassifier(kernel=KERNEL), Y),
        (KernelClassifier(kernel=KERNEL, loss=losses.Logistic(), multiclass="ovr"), Y),
        (KernelRegressor(kernel=KERNEL), X),
    ],
    ids=["pairs", "against the rest", "outputs"],
)
def test_estimators_are_fitted_on_the_workers(model, y, client, solves_here, traffic):
    with on(client):
        there = model.fit(WIDE, y).predict(WIDE)
    assert not solves_here
    assert WIDE.nbytes < sum(size for _, size in traffic) < 1.2 * WIDE.nbytes
    objectives = [each.primal_objective for each in model.certificates_]
    assert all(each.certified for each in (*model.certificates_, *model.verify(WIDE, y)))
    last = model.solutions_[-1]
    expected = KERNEL(WIDE[:5], last.problem.X) @ last.coef + last.intercept
    np.testing.assert_allclose(last.decision_function(WIDE[:5]), expected)
    np.testing.assert_allclose(there, model.fit(WIDE, y).predict(WIDE), atol=1e-6)
    assert objectives == pytest.approx([c.primal_objective for c in model.certificates_], rel=2e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_preset_with_a_precomputed_kernel_and_probabilities(client, solves_here):
    K, model = KERNEL(X), svm.SVC(kernel="precomputed", probability=True)
    with on(client):
        there = model.fit(K, Y).predict_proba(K)
    assert not solves_here
    np.testing.assert_allclose(there, model.fit(K, Y).predict_proba(K), atol=1e-6)


def test_a_kernel_s_own_fit_and_a_lambda_reach_the_workers(client):
    loss = losses.from_function(lambda p, y: np.logaddexp(0, -y * p), task="classification")
    model = KernelClassifier(kernel=kernels.Repaired(kernels.Sigmoid(0.01, 0)), loss=loss)
    with on(client):
        model.fit(X[:45], Y[:45] % 3)
    assert model.solutions_[0].problem.loss is loss
    assert all(each.certified for each in model.verify(X[:45], Y[:45] % 3))


@pytest.mark.parametrize("loss", [losses.Squared(), losses.Absolute()], ids=str)
def test_leave_one_out_is_pooled_across_workers(client, loss):
    problem = Problem(X[:20], X[:20, 0], kernel=KERNEL, loss=loss, C=1)
    with on(client):
        there = tune(problem, {"C": [1, 10]}, cv=LeaveOneOut())
    np.testing.assert_allclose(there.scores, tune(problem, {"C": [1, 10]}, cv=LeaveOneOut()).scores)


def test_failures_and_time_limits_come_back(client):
    class Awkward(Exception):
        def __init__(self, *, why):
            super().__init__(why)

    def scorer(model, *_):
        if model.problem.C > 5:
            raise Awkward(why="too large")
        return 1.0

    lock = threading.Lock()
    with on(client):
        with pytest.warns(TuningWarning, match="1 of 2 grid points failed.*Awkward: too large"):
            tune(PROBLEM, {"C": [1, 10]}, scoring=scorer)
        with pytest.raises(NotPSDError):
            KernelClassifier(kernel=kernels.Sigmoid(1, 1)).fit(X, Y)
        with pytest.warns(NotCertifiedWarning, match="time limit of 0 s"):
            KernelClassifier(time_limit=0).fit(X, Y)
        with pytest.raises(KerneloptError, match="cannot be sent between processes"):
            tune(PROBLEM, GRID, scoring=lambda *_: float(lock.locked()))


def test_one_job_and_one_problem_stay_here(client, solves_here):
    with on(client):
        KernelClassifier(n_jobs=1).fit(X, Y)
        KernelClassifier().fit(X, Y % 2)
    assert len(solves_here) == 10 + 1


def test_fits_inside_a_worker_s_task_do_not_spread_again(client):
    def spreads(*_):
        return Pool().cluster is not None

    with on(client):
        assert spreads()
        assert not cross_val_score(KernelClassifier(), X, Y, cv=2, scoring=spreads, n_jobs=2).any()


def test_a_pool_of_processes(solves_here):
    with joblib.parallel_config(backend="loky", n_jobs=2):
        there = KernelClassifier(kernel=KERNEL).fit(WIDE, Y)
        processes = tune(PROBLEM, GRID, cv=0.3, scoring=lambda *_: os.getpid()).scores
    assert len(solves_here) == 1
    assert processes.min() > 0
    assert os.getpid() not in processes
    assert all(each.certified for each in there.verify(WIDE, Y))


def fit_everything():
    """A preset's, an estimator's and a search's answers."""
    preset = svm.SVC(gamma=0.03).fit(X[:60], Y[:60] % 3)
    estimator = KernelRegressor(kernel=KERNEL).fit(X[:60], X[:60, :2])
    scores = tune(PROBLEM, {"C": [1, 10]}, cv=2).scores
    return np.r_[preset.decision_function(X).ravel(), estimator.predict(X).ravel(), scores.ravel()]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "config",
    [
        {"prefer": "processes"},
        {"prefer": "processes", "n_jobs": 2},
        {"require": "sharedmem", "n_jobs": -1},
        {"backend": "loky", "n_jobs": 2, "require": "sharedmem"},
        {"backend": "loky", "n_jobs": 2, "prefer": "threads"},
        {"backend": "loky", "n_jobs": 1},
        {"backend": "multiprocessing", "n_jobs": 2},
        {"backend": "threading", "n_jobs": 2, "prefer": "processes"},
        {"backend": "sequential"},
    ],
    ids=lambda config: " ".join(map(str, config.values())),
)
def test_any_joblib_configuration_gives_the_same_answers(config):
    expected = fit_everything()
    with joblib.parallel_config(**config):
        np.testing.assert_allclose(fit_everything(), expected, atol=1e-3)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_fits_inside_joblib_s_workers(backend):
    """With the same `max_nbytes`, loky reuses the processes of the tests above."""
    with joblib.parallel_config(backend=backend, n_jobs=2):
        found = joblib.Parallel(max_nbytes=LARGE)(
            joblib.delayed(fit_everything)() for _ in range(2)
        )
    np.testing.assert_allclose(found, [fit_everything()] * 2, atol=1e-3)


def test_a_frozen_worker_is_passed_over(client):
    process = psutil.Process(min(client.run(os.getpid).values()))
    process.suspend()
    try:
        with on(client):
            assert set(tune(PROBLEM, GRID).table["status"]) == {"optimal"}
    finally:
        process.resume()


def test_workers_that_never_begin_do_not_stretch_the_limit(client):
    release = distributed.Event(client=client)
    hogs = [client.submit(release.wait, workers=[each], pure=False) for each in client.nthreads()]
    try:
        with (
            on(client),
            pytest.warns(NotCertifiedWarning),
            pytest.warns(UserWarning, match="busy or frozen"),
        ):
            model = KernelClassifier(time_limit=0.1).fit(X, Y)
    finally:
        release.set()
    assert {each.status for each in model.solutions_} == {"time_limit"}
    client.gather(hogs)


def test_a_task_that_begins_late_has_only_the_rest_of_the_limit(client, monkeypatch):
    """By the workers' own clocks, they were asked for the work an hour before they begin it."""
    ask = Cluster._ask

    def an_hour_ago(self, question, *arguments):
        answers = ask(self, question, *arguments)
        return {w: t - 3600 for w, t in answers.items()} if question is time.time else answers

    monkeypatch.setattr(Cluster, "_ask", an_hour_ago)
    with on(client):
        assert KernelClassifier(time_limit=4000).fit(X, Y).certificate_.certified
        with pytest.warns(NotCertifiedWarning, match="time limit of 3000 s"):
            model = KernelClassifier(time_limit=3000).fit(X, Y)
    assert {each.status for each in model.solutions_} == {"time_limit"}


def test_constraints_hold_in_fits_on_the_workers(client, solves_here):
    def rising(f, X, y):
        return [f.derivative(X[:3], 0) >= 0.1]

    model = KernelClassifier(kernel=KERNEL, constraints=rising)
    problem = PROBLEM.replace(X=X[:30], y=Y[:30] % 2, constraints=rising)
    with on(client):
        there = model.fit(X[:30], Y[:30] % 3).decision_function(X)
        scores = tune(problem, {"C": [1]}, cv=2, scoring="neg_loss").scores
    assert len(solves_here) == 1  # the refit
    for each in model.solutions_:
        assert each.problem.constraints is rising
        assert each["f"].derivative(each.problem.X[:3], 0).min() >= 0.1
    np.testing.assert_allclose(there, model.fit(X[:30], Y[:30] % 3).decision_function(X), atol=5e-3)
    np.testing.assert_allclose(
        scores, tune(problem, {"C": [1]}, cv=2, scoring="neg_loss").scores, 1e-3
    )
