"""Sharded solves on a real cluster of worker processes, against the same on one machine."""

import contextlib
import os
import pickle
import threading

import numpy as np
import psutil
import pytest
from cases import GAUSSIAN, data, make, objective
from distributed import Client, LocalCluster

from kernelopt import certify, kernels, losses, solve
from kernelopt.gram import GramSource
from kernelopt.kernels.derivatives import Differentiated, tagged
from kernelopt.modelling.problem import source_of
from kernelopt.runtime.clock import Clock
from kernelopt.runtime.resources import Resources
from kernelopt.solving import Goal, minimise

NYSTROEM = kernels.Nystroem(GAUSSIAN, 60)
OPTIONS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, **OPTIONS) as cluster:
        yield cluster


class Watched(Client):
    """Counts the tasks and the bytes that it sends, and calls `hook` after each task."""

    tasks = scattered = 0
    hook = None

    def submit(self, *arguments, **options):
        future = super().submit(*arguments, **options)
        self.tasks += 1
        if self.hook:
            self.hook(options["workers"][0])
        return future

    def scatter(self, value, **options):
        self.scattered += len(pickle.dumps(value))
        return super().scatter(value, **options)


@pytest.fixture
def client(cluster):
    with Watched(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.mark.parametrize(
    ("kernel", "loss"),
    [
        (GAUSSIAN, losses.Hinge()), (GAUSSIAN, losses.Logistic()), (NYSTROEM, losses.Logistic()),
        (kernels.Linear(), losses.Hinge()), (kernels.RandomFourier(GAUSSIAN, 40), losses.Huber(1)),
        (GAUSSIAN + kernels.Linear(), losses.Hinge()),
    ],
    ids=["smo", "newton", "nystroem", "linear", "fourier", "blocks"],
)  # fmt: skip
def test_the_same_certified_objective_and_predictions(client, kernel, loss):
    problem, new = make(loss, rows=2600, kernel=kernel, lam=1e-3), data(50, seed=1)[0]
    alone, shared = solve(problem), solve(problem, client=client)
    assert shared.status == "optimal"
    assert client.tasks >= 4
    assert objective(shared) == pytest.approx(objective(alone), rel=1e-6)
    point = shared.coef, shared.intercept, shared.dual
    assert certify(problem, *point).certified
    before = client.tasks
    assert certify(problem, *point, client=client).certified
    np.testing.assert_allclose(
        shared.decision_function(new, client=client), shared.decision_function(new), atol=1e-9
    )
    assert client.tasks >= before + 4


def test_the_rows_travel_once(client):
    X, y = data(4000, columns=40)
    problem = make(losses.Squared(), kernel=kernels.Nystroem(kernels.Gaussian(0.01), 30))
    solve(problem.replace(X=X, y=y), client=client)
    assert client.tasks > 6
    assert X.nbytes < client.scattered < 1.1 * X.nbytes


@pytest.mark.parametrize("kernel", [GAUSSIAN, NYSTROEM], ids=["exact", "features"])
def test_a_worker_killed_in_mid_solve_costs_only_time(client, kernel):
    problem, pids = make(losses.Logistic(), rows=2600, kernel=kernel), client.run(os.getpid)

    def kill(worker):
        if client.tasks == 5:
            os.kill(pids[worker], 9)

    client.hook = kill
    solution = solve(problem, client=client)
    assert client.tasks > 8
    assert set(client.run(os.getpid).values()) != set(pids.values())
    assert solution.status == "optimal"
    assert objective(solution) == pytest.approx(objective(solve(problem)), rel=1e-6)


@pytest.fixture
def freeze(client):
    """Suspends a worker, given its address, until the test ends."""
    pids = client.run(os.getpid)
    with contextlib.ExitStack() as thaw:

        def suspend(worker):
            process = psutil.Process(pids[worker])
            process.suspend()
            thaw.callback(process.resume)

        yield suspend


def test_a_worker_that_is_frozen_from_the_start_gets_no_rows(client, freeze):
    freeze(min(client.nthreads()))
    assert solve(make(losses.Hinge()), client=client, time_limit=1e3).status == "optimal"
    assert client.tasks > 0


@pytest.mark.parametrize("kernel", [GAUSSIAN, NYSTROEM], ids=["exact", "features"])
def test_a_worker_that_freezes_is_not_waited_for_beyond_the_limit(client, freeze, kernel):
    class UntilFrozen(Clock):
        @property
        def elapsed(self):
            return 0.0 if client.tasks < 9 else 200.0

    problem = make(losses.Logistic(), rows=2600, kernel=kernel, lam=1e-5)
    client.hook = lambda worker: client.tasks == 8 and (freeze(worker), setattr(client, "tasks", 9))
    with Resources(client=client) as resources:
        gram = source_of(problem).gram(resources)
        solution = minimise(problem, gram, Goal(1e-12), UntilFrozen(time_limit=100)).solution
    assert solution.status == "time_limit"
    again = certify(problem, solution.coef, solution.intercept, solution.dual)
    assert again.gap == pytest.approx(solution.certificate.gap, rel=1e-6)


@pytest.mark.parametrize("kernel", [GAUSSIAN, NYSTROEM, GAUSSIAN + kernels.Linear()], ids=str)
def test_with_no_worker_left_this_process_finishes(monkeypatch, kernel):
    monkeypatch.setattr("kernelopt.runtime.cluster._WAIT", 0.2)
    with (
        LocalCluster(n_workers=0, **OPTIONS) as empty,
        Client(empty, set_as_default=False) as client,
        pytest.warns(UserWarning, match="no worker"),
    ):
        assert solve(make(losses.Hinge(), kernel=kernel), client=client).status == "optimal"
    with pytest.raises(ValueError, match="client is closed"):
        solve(make(losses.Hinge()), client=client)


def test_errors_reach_the_caller(client):
    with pytest.raises(ValueError, match=r"must be a dask\.distributed\.Client"):
        solve(make(losses.Hinge()), client="tcp://scheduler")
    plain = make(losses.Hinge())
    with pytest.raises(ValueError, match="nothing to compute"):
        solve(plain.replace(X=GAUSSIAN(plain.X), kernel=kernels.Precomputed()), client=client)
    solution = solve(plain.replace(kernel=kernels.Exp(kernels.Linear())))
    with pytest.raises(ValueError, match="overflows"):
        solution.predict(1e6 * plain.X, client=client)
    lock = threading.Lock()
    locked = kernels.from_function(lambda x, z: x @ z + lock.locked())
    with pytest.raises(ValueError, match="cannot be sent between processes"):
        solve(plain.replace(kernel=locked), client=client)


@pytest.mark.parametrize("kernel", [GAUSSIAN, kernels.RandomFourier(GAUSSIAN, 10)])
def test_products_with_derivatives(client, kernel):
    X = data(60)[0]
    rows, weights = np.vstack([tagged(X), tagged(X[:9], 1, 1)]), np.cos(np.arange(69))
    source = GramSource(Differentiated(kernel), rows)
    with Resources(client=client) as resources:
        assert source.gram(resources).times(weights) == pytest.approx(source.fitted(rows) @ weights)
    assert client.tasks >= 2
