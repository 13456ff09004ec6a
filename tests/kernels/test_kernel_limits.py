"""A kernel's own work under `time_limit`, `memory` and Ctrl-C. The clocks here count."""

import dataclasses
import itertools
import threading
import tracemalloc
from collections import Counter

import networkx as nx
import numpy as np
import pytest
from scipy.linalg.lapack import dpotrf

import kernelopt
from kernelopt import NotCertifiedWarning, Problem, kernels, losses, penalties, solve, solving
from kernelopt.base.errors import TooLargeError
from kernelopt.batch import pool
from kernelopt.estimators import KernelClassifier, KernelRegressor, NoveltyDetector
from kernelopt.kernels import counts, cubic, pacing, subsequences
from kernelopt.modelling.problem import source_of
from kernelopt.result import model_of
from kernelopt.runtime import budget, clock
from kernelopt.runtime.resources import Resources
from kernelopt.storage.refitting import agree
from kernelopt.tuning import path, tune

RANDOM = np.random.default_rng(0)
POINTS, Y = RANDOM.normal(size=(300, 3)), np.arange(300) % 3 == 0
GAUSSIAN = kernels.Gaussian(0.5)


def texts(count, length, letters="ACGT", seed=0):
    random = np.random.default_rng(seed)
    lengths = random.integers(length // 2, length + 1, count)
    return ["".join(random.choice(list(letters), n)) for n in lengths]


TEXTS = texts(40, 40)
GRAPHS = [nx.gnm_random_graph(8, 10, seed) for seed in range(40)]
TREES = [("+", (text[:1], *text[1:6]), text[6]) for text in TEXTS]


@pytest.fixture
def small_pieces(monkeypatch):
    """Small inputs then go in many pieces, and any budget binds."""
    monkeypatch.setattr(counts, "_BATCH", 64)
    monkeypatch.setattr(subsequences, "_CELLS", 500)
    monkeypatch.setattr(budget, "_GRANTED", 0)


@pytest.fixture
def looks(monkeypatch):
    """Solves and estimators get a clock on which each look takes a second."""
    seen = []

    class Counting(clock.Clock):
        @property
        def elapsed(self):
            seen.append(1)
            return float(len(seen))

    monkeypatch.setattr(solving, "Clock", Counting)
    monkeypatch.setattr(pool, "Clock", Counting)
    return seen


def classify(kernel, X, **options):
    model = {"loss": losses.Hinge(), "C": 1} | options
    return Problem(X, Y[: len(X)], kernel=kernel, **model)


def dot(x, z):
    return float(x @ z)


COSTLY = [
    (kernels.Subsequences(3), TEXTS),
    (kernels.Spectrum(4), TEXTS),
    (kernels.Normalized(kernels.Substrings(5) + 2 * kernels.WeightedDegree(3)), TEXTS),
    (kernels.Mismatch(4, 1) * kernels.Subsequences(2), TEXTS),
    (kernels.WeisfeilerLehman(), GRAPHS),
    (kernels.ShortestPath(), GRAPHS),
    (kernels.Subtree(), TREES),
    (kernels.Nystroem(GAUSSIAN, 100), POINTS),
    (kernels.Repaired(kernels.Sigmoid(1.0, 1.0)), POINTS),
    (kernels.Deformed(GAUSSIAN, POINTS), POINTS),
    (kernels.MeanEmbedding(GAUSSIAN), POINTS.reshape(30, 10, 3)),
    (kernels.from_function(dot), POINTS[:40]),
    (kernels.Mapped(kernels.Linear(), np.sin), POINTS),
]


@pytest.mark.parametrize(("kernel", "X"), COSTLY, ids=[repr(each)[:24] for each, _ in COSTLY])
def test_the_limit_ends_a_preparation_with_the_zero_model(small_pieces, looks, kernel, X):
    with pytest.warns(NotCertifiedWarning, match="before the kernel was ready"):
        solution = solve(classify(kernel, X), time_limit=1, n_jobs=1)
    assert len(looks) == 3  # in time, late, and for the solution's own time
    assert solution.status == "time_limit"
    assert not solution.coef.any()
    # The best constant is -1, which costs the smaller class 2 for each row.
    assert solution.certificate.primal_objective == pytest.approx(2 * Y[: len(X)].mean())
    assert solution.certificate.relative_gap == pytest.approx(1)
    assert not solution.predict(X[:3]).any()


@pytest.mark.parametrize(
    "options",
    [
        {"loss": losses.NuHinge(0.3)},
        {"loss": losses.OneClass(0.3)},
        {"loss": losses.NuInsensitive(0.5)},
        {"loss": losses.HardMargin()},
        {"loss": losses.Logistic(), "penalty": penalties.L1()},
        {"loss": losses.Squared(), "covariates": POINTS[:40, 0]},
    ],
    ids=lambda options: repr(options["loss"]),
)
@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
def test_the_zero_models_bounds_hold_for_the_true_kernel(small_pieces, looks, tmp_path, options):
    problem = classify(kernels.Spectrum(4), TEXTS, **options)
    early, best = solve(problem, time_limit=1), solve(problem).certificate
    assert early.backend == "none"
    assert best.certified
    assert not early.certificate.certified
    assert max(early.certificate.lower_bound, early.certificate.dual_objective) <= best.upper_bound
    assert early.certificate.upper_bound >= best.lower_bound
    early.save(tmp_path / "zero.kopt")
    loaded = kernelopt.load(tmp_path / "zero.kopt")
    again = loaded.verify(TEXTS, problem.y, covariates=problem.covariates)
    assert again.primal_objective == pytest.approx(early.certificate.primal_objective)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
def test_nothing_is_proved_of_a_kernel_that_was_not_checked(looks):
    problem = Problem(POINTS, np.ones(300), kernel=kernels.from_function(dot), C=1,
                      loss=losses.Squared())  # fmt: skip
    certificate = solve(problem, time_limit=1).certificate
    assert (certificate.psd, certificate.lower_bound) == ("unchecked", -np.inf)
    assert not certificate.certified


@pytest.mark.parametrize(
    ("kind", "kinds"),
    [(KernelClassifier, 2), (KernelClassifier, 3), (KernelClassifier, 10), (KernelRegressor, 5),
     (NoveltyDetector, 1)],
)  # fmt: skip
def test_an_estimators_limit_ends_the_preparation(small_pieces, looks, tmp_path, kind, kinds):
    model, y = kind(kernel=kernels.Spectrum(4), time_limit=1), np.arange(40) % kinds
    with pytest.warns(NotCertifiedWarning, match="time limit of 1 s"):
        model.fit(TEXTS, y)
    assert not source_of(model.solutions_[0].problem).is_fitted
    assert len(set(model.predict(TEXTS))) == 1
    model.save(tmp_path / "zero.kopt")
    assert (kernelopt.load(tmp_path / "zero.kopt").predict(TEXTS) == model.predict(TEXTS)).all()


def test_a_warm_start_is_judged_whatever_the_limit(small_pieces, looks):
    best = solve(classify(kernels.Spectrum(4), TEXTS))
    fresh = classify(kernels.Spectrum(4), TEXTS)
    assert solve(fresh, time_limit=0, warm_start=best).status == "optimal"


class Slow(kernels.Kernel):
    """Its calls take `setup` seconds of its own clock, and `each` more for every entry."""

    def __init__(self, setup, each):
        self.setup, self.each, self.calls = setup, each, []

    def perf_counter(self):
        return sum(self.calls)

    def block(self, X, Z):
        self.calls.append(self.setup + self.each * len(X) * len(Z))
        return X @ Z.T


@pytest.mark.parametrize(("setup", "each"), [(0, 1e-3), (0.2, 1e-7), (0, 1e-9)])
def test_a_users_block_is_called_briefly_but_not_too_often(monkeypatch, setup, each):
    kernel = Slow(setup, each)
    monkeypatch.setattr(pacing, "time", kernel)
    with pacing.pacing(clock.Clock(time_limit=1e9)):
        np.testing.assert_allclose(kernel(POINTS[:100]), POINTS[:100] @ POINTS[:100].T)
    assert max(kernel.calls) < 0.25
    assert sum(kernel.calls) < 15 * setup + 1.01 * each * 100**2


def test_a_long_pair_of_strings_goes_in_bounded_calls(monkeypatch):
    X, kernel = ["", *texts(11, 60)], kernels.Subsequences(3, 0.9, shorter=True)
    whole, seen = kernel(X, list(X)), []
    monkeypatch.setattr(subsequences, "_CELLS", 200)
    np.testing.assert_allclose(kernel(X), whole, rtol=1e-13)
    with clock.checking(lambda: seen.append(1)):
        assert kernel(X[1:2], X[2:3])[0, 0] == whole[1, 2]
    assert len(seen) >= 3 * len(X[1]) * len(X[2]) // 200 - 1


def test_ctrl_c_reaches_a_task_on_another_thread():
    begun, turns = threading.Event(), []

    def task(item):
        if threading.current_thread() is threading.main_thread():
            begun.wait()
            raise KeyboardInterrupt
        begun.set()
        for _ in clock.paused(range(10_000)):
            threading.Event().wait(0.001)
        turns.append("to its end")

    with Resources(n_jobs=2) as resources, pytest.raises(KeyboardInterrupt):
        resources.map(task, [0, 1])
    assert not turns


def substrings(text, k):
    return Counter(text[i : i + k] for i in range(len(text) - k + 1))


def test_batches_and_ranges_of_keys_change_no_count(small_pieces):
    X = ["", *texts(5, 30), *texts(2, 9000, "ABCDEFG")]
    found = [substrings(text, 4) for text in X]
    expected = [[sum(n * b[s] for s, n in a.items()) for b in found] for a in found]
    np.testing.assert_array_equal(kernels.Spectrum(4)(X), expected)


@pytest.mark.parametrize(("k", "mismatches"), [(3, 0), (3, 2), (4, 1), (5, 2)])
def test_mismatch_by_a_table_of_words_and_by_lists(k, mismatches):
    X = ["", "AC", "ACGTA", *texts(2, 200), *texts(2, 200, "ACGTACGTN"), "N" * 50]
    words = np.array(list(itertools.product("ACGT", repeat=k)))
    features = np.zeros((len(X), len(words)))
    for row, text in zip(features, X, strict=True):
        for piece, count in substrings(text, k).items():
            row += count * ((words != list(piece)).sum(axis=1) <= mismatches)
    kernel = kernels.Mismatch(k, mismatches, alphabet="ACGT")
    np.testing.assert_array_equal(kernel(X), features @ features.T)


def test_mismatch_makes_no_more_pieces_than_there_are_words():
    X, kernel = np.array(texts(1, 5000), object), kernels.Mismatch(8, 2, alphabet="ACGT")
    assert sum(len(owners) for owners, _, _ in kernel._pieces(X)) <= 4**8


@pytest.mark.parametrize(
    ("kernel", "X"),
    [
        (kernels.Normalized(kernels.Spectrum(1) + kernels.Substrings(3)), TEXTS),
        (kernels.WeisfeilerLehman(), GRAPHS),
    ],
)
def test_counts_that_do_not_fit_give_the_same_model(small_pieces, tmp_path, kernel, X):
    X, new = X[:12], X[12:20]
    roomy, tight = solve(classify(kernel, X)), solve(problem := classify(kernel, X), memory="12kB")
    assert source_of(problem).gram(Resources("12kB")).stored
    assert tight.status == "optimal"
    np.testing.assert_allclose(
        tight.decision_function(new), roomy.decision_function(new), atol=1e-3
    )
    for solution in roomy, tight:
        solution.save(tmp_path / "model.kopt")
        loaded = kernelopt.load(tmp_path / "model.kopt")
        assert agree(model_of(loaded).expansion.kernel, model_of(roomy).expansion.kernel)
        assert all(loaded.verify(X, Y[:12], memory=each).certified for each in ("12kB", "2GB"))


def test_counting_stays_within_the_memory():
    problem = classify(kernels.Substrings(10), texts(14, 8000))
    solve(classify(kernels.Substrings(2), TEXTS))
    tracemalloc.start()
    try:
        assert solve(problem, memory="40MB").status == "optimal"
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


@dataclasses.dataclass(frozen=True)
class Untouched(kernels.Kernel):
    def block(self, X, Z):
        pytest.fail("The kernel was evaluated.")


MANY = np.zeros((4000, 2))


@pytest.mark.parametrize(
    ("kernel", "X", "size"),
    [
        (kernels.Repaired(Untouched()), MANY, "768 MB"),
        (2 * kernels.Nystroem(Untouched(), 3000) + GAUSSIAN, MANY, "432 MB"),
        (kernels.RandomFourier(GAUSSIAN, 10**6), MANY, "208 MB"),
        (kernels.Deformed(Untouched(), MANY[:2000]), MANY, "256 MB"),
        (kernels.Diffusion(nx.path_graph(2000)), range(2000), "192 MB"),
        (kernels.Substrings(20), ["A" * 100_000] * 10, "112 MB"),
        (kernels.Subsequences(100), ["A" * 100_000] * 10, "B"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_cannot_fit_is_refused_with_its_size(kernel, X, size):
    problem = Problem(X, np.arange(len(X)) % 2, kernel=kernel, loss=losses.Hinge(), C=1)

    def estimate(problem, memory):
        KernelClassifier(kernel=kernel, memory=memory).fit(list(X), problem.y)

    for fit in solve, tune, path, estimate:
        with pytest.raises(TooLargeError, match=f"{size}, but memory is 100 MB.*raise `memory`"):
            fit(problem, memory="100MB")


def test_the_parts_of_a_sum_share_the_memory(small_pieces):
    part = kernels.Repaired(GAUSSIAN)
    assert solve(classify(part, POINTS[:50]), memory="130kB").status == "optimal"
    with pytest.raises(TooLargeError, match="beside the 40 kB of other parts"):
        solve(classify(part + part, POINTS[:50]), memory="130kB")


def test_the_default_memory_refuses_no_fit():
    with budget.budgeted(Resources()):
        assert budget.room() == np.inf


@pytest.mark.parametrize("faulty", [None, 0, 20, 37])
def test_cholesky_in_panels_is_lapacks(monkeypatch, faulty):
    monkeypatch.setattr(cubic, "_WORK", 0)
    monkeypatch.setattr(cubic, "_PANEL", 16)
    matrix = GAUSSIAN(POINTS[:40]) + np.eye(40)
    if faulty is not None:
        matrix[faulty, faulty] = -1
    found = np.asfortranarray(matrix)
    expected, failed = dpotrf(matrix, clean=False)
    assert cubic.factor_in_place(found) == failed
    np.testing.assert_allclose(found[:, :faulty], expected[:, :faulty], atol=1e-12)


def test_fits_in_another_process_give_the_same_kernels(monkeypatch):
    X = POINTS[:30]

    def values():
        return [
            kernels.Repaired(kernels.Sigmoid(1.0, 1.0))(X),
            kernels.Repaired(kernels.Sigmoid(1.0, 1.0), "shift")(X),
            kernels.Nystroem(GAUSSIAN, 20)(X),
            kernels.Deformed(GAUSSIAN, X)(X),
            kernels.Diffusion(nx.cycle_graph(30))(range(30)),
        ]

    here = values()
    monkeypatch.setattr(cubic, "_WORK", 100)
    np.testing.assert_allclose(values(), here, atol=1e-9)


def test_a_block_of_many_waves_is_summed_in_parts():
    tracemalloc.start()
    try:
        found = kernels.RandomFourier(GAUSSIAN, 50_000)(POINTS[:100])
        assert tracemalloc.get_traced_memory()[1] < 30e6  # its features alone are 40 MB
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(found, GAUSSIAN(POINTS[:100]), atol=0.03)
