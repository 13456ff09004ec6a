"""Many small problems: solved in stacks as they are one by one, and within a fit's limits."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs

from kernelopt import NotCertifiedWarning, kernels, losses, svm
from kernelopt.backends.smo import inner
from kernelopt.base.errors import TooLargeError
from kernelopt.batch import batches, pool
from kernelopt.estimators import KernelClassifier, KernelRegressor
from kernelopt.fits import Table
from kernelopt.runtime.clock import Clock

X, Y = make_blobs(900, n_features=4, centers=5, cluster_std=4, random_state=0)
KERNEL = kernels.Gaussian(0.03)


def classes(count, rows=10):
    inputs = np.random.default_rng(0).normal(size=(count * rows, 5))
    return inputs, np.arange(count * rows) % count


@pytest.fixture
def alone(monkeypatch):
    """Has an entry for each problem that goes through the backends."""
    calls, real = [], pool.minimise
    monkeypatch.setattr(pool, "minimise", lambda *a, **k: calls.append(1) or real(*a, **k))
    return calls


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (60, {}),
        (900, {"C": 10}),
        (900, {"kernel": 3 * KERNEL + 1}),
        (900, {"multiclass": "ovr", "lam": 1e-3}),
        (200, {"multiclass": "ovr", "loss": losses.SquaredHinge()}),
        (200, {"loss": losses.SmoothedHinge(0.5), "kernel": KERNEL + kernels.Laplace(0.1)}),
        (200, {"kernel": kernels.Linear(), "C": 0.01}),
        (200, {"kernel": kernels.Precomputed(), "class_weight": {0: 3, 2: 0}}),
        (200, {"class_weight": {0: 0, 1: 0, 4: 0}}),
    ],
    ids=str,
)
def test_stacks_end_where_the_backends_do(size, options, alone, monkeypatch):
    model = KernelClassifier(**{"kernel": KERNEL, "tol": 1e-8} | options)
    rows = KERNEL(X[:size]) if isinstance(model.kernel, kernels.Precomputed) else X[:size]
    data = rows, Y[:size], np.random.default_rng(0).integers(0, 4, size)
    stacked, values = model.fit(*data).solutions_, model.decision_function(rows)
    assert not alone
    assert all(each.certified for each in model.verify(*data[:2], sample_weight=data[2], tol=1e-8))
    monkeypatch.setattr(batches, "can_be_stacked", lambda *_: False)
    for found, expected in zip(stacked, model.fit(*data).solutions_, strict=True):
        assert found.status == expected.status == "optimal"
        assert found.certificate.lower_bound <= expected.certificate.upper_bound
        assert expected.certificate.lower_bound <= found.certificate.upper_bound
        assert found.problem.lam == expected.problem.lam
    assert len(alone) == len(stacked)
    np.testing.assert_allclose(values, model.decision_function(rows), atol=5e-3)


def test_what_a_stack_leaves_undone_goes_to_the_backends(alone):
    far = KernelClassifier(kernel=kernels.Linear()).fit(X[:150] + 1.7e9, Y[:150])
    assert len(alone) == 10
    near = KernelClassifier(kernel=kernels.Linear()).fit(X[:150], Y[:150])
    assert np.mean(far.predict(X + 1.7e9) == near.predict(X)) > 0.99


@pytest.mark.parametrize("wild", [1e200, 1e305, np.nan])
def test_a_stack_whose_steps_diverge_does_no_harm(wild, alone, monkeypatch):
    def diverge(*arguments):
        *_, alpha, steps = arguments
        alpha[:] = wild * np.cos(np.arange(len(alpha)))
        return len(steps)

    monkeypatch.setattr(inner, "solve_each", diverge)
    model = KernelClassifier(kernel=kernels.Linear(), loss=losses.SquaredHinge())
    assert model.fit(10 * X[:60], Y[:60]).certificate_.certified
    assert len(alone) == 10


@pytest.mark.parametrize("loss", [losses.Logistic(), losses.NuHinge(0.4)], ids=str)
def test_solutions_made_from_arrays_are_those_that_were_not_kept(loss, monkeypatch):
    entered, real = {}, Table.enter

    def enter(table, index, solution, **options):
        entered[index] = solution
        real(table, index, solution, **options)

    monkeypatch.setattr(Table, "enter", enter)
    monkeypatch.setattr(batches._Batch, "keeps_objects", False)
    model = KernelClassifier(kernel=KERNEL, loss=loss).fit(sparse.csr_array(X[:150]), Y[:150])
    model, kept = pickle.loads(pickle.dumps(model)), [entered[index] for index in range(10)]
    for found, expected in zip(model.solutions_, kept, strict=True):
        assert found.certificate == expected.certificate
        for name in ("coef", "intercept", "offsets", "dual", "support", "status", "backend"):
            np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
        np.testing.assert_array_equal(found.certificate.row_gaps, expected.certificate.row_gaps)
        np.testing.assert_array_equal(found.decision_function(X), expected.decision_function(X))


def test_many_solutions_are_a_sequence_that_adds_up_to_one_certificate():
    inputs, labels = classes(50, 4)
    model = KernelClassifier().fit(inputs, labels)
    solutions, joint = model.solutions_, model.certificate_
    assert len(solutions) == len(model.certificates_) == 1225
    assert solutions[-1].problem.classes.tolist() == [48, 49]
    assert [each.problem.classes.tolist() for each in solutions[48:50]] == [[0, 49], [1, 2]]
    with pytest.raises(IndexError):
        solutions[1225]
    assert joint.certified
    assert joint.lower_bound <= sum(each.lower_bound for each in model.certificates_) + 1e-10
    assert joint.gap == pytest.approx(sum(each.gap for each in model.certificates_))
    assert joint.row_gaps.sum() == pytest.approx(joint.kkt.complementarity)
    expected = svm.SVC(tol=1e-6).fit(inputs, labels).certificate_
    assert joint.primal_objective == pytest.approx(expected.primal_objective, rel=2e-6)


@pytest.mark.parametrize("kind", [KernelClassifier, svm.SVC])
@pytest.mark.parametrize("count", [2, 5])
def test_one_row_is_predicted_as_it_is_among_many(kind, count):
    model = kind().fit(X, Y % count)
    each = [model.decision_function(row[None])[0] for row in X[:20]]
    np.testing.assert_allclose(each, model.decision_function(X[:20]), atol=1e-11)


@pytest.fixture
def ticks(monkeypatch):
    """A second passes in each compiled call on a stack, and in each solve of one problem."""
    now = [0]

    def counted(function):
        def call(*arguments, **options):
            found = function(*arguments, **options)
            now[0] += 1
            return found

        return call

    monkeypatch.setattr(inner, "solve_each", counted(inner.solve_each))
    monkeypatch.setattr(pool, "minimise", counted(pool.minimise))
    monkeypatch.setattr(Clock, "time_left", property(lambda clock: clock.time_limit - now[0]))
    return now


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": losses.Logistic()}, {"loss": losses.Logistic(), "multiclass": "ovr"}],
    ids=str,
)
def test_problems_that_are_not_reached_cost_nothing_and_say_so(options, ticks):
    inputs, labels = classes(200, 3)
    with pytest.warns(NotCertifiedWarning, match="not reached, so its model is zero. The time"):
        model = KernelClassifier(time_limit=2, n_jobs=1, **options).fit(inputs, labels)
    assert ticks == [2]
    first, last = model.solutions_[0], model.solutions_[-1]
    assert (first.status, last.status) == ("optimal", "time_limit")
    assert (last.certificate.lower_bound, last.certificate.upper_bound) == (-np.inf, np.inf)
    assert not last.decision_function(inputs).any()
    assert not model.certificate_.certified
    assert model.certificate_.relative_gap == np.inf
    assert "NOT certified" in repr(last)
    assert model.predict(inputs).shape == labels.shape


def test_outputs_that_are_not_reached_cost_nothing(ticks):
    with pytest.warns(NotCertifiedWarning, match="1,997 of 2,000 problems"):
        KernelRegressor(time_limit=3, n_jobs=1).fit(X[:30], np.tile(X[:30], 500))
    assert ticks == [3]


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Logistic()], ids=str)
def test_ctrl_c_keeps_what_was_done_and_starts_nothing_more(loss, monkeypatch):
    place, name = (inner, "solve_each") if loss == losses.Hinge() else (pool, "minimise")
    calls, real = itertools.count(), getattr(place, name)

    def interrupted(*arguments, **options):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    monkeypatch.setattr(place, name, interrupted)
    model = KernelClassifier(loss=loss, n_jobs=1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*classes(200, 3))
    assert next(calls) == 3
    assert (model.solutions_[0].status, model.solutions_[-1].status) == ("optimal", "interrupted")
    statuses = {note.status: note.message for note in model.solutions_.table.notes}
    assert "Fit again" in statuses["interrupted"]


def test_many_classes_are_fitted_and_predicted_within_the_memory():
    inputs, labels = classes(150)
    KernelClassifier().fit(inputs[:300], labels[:300] % 3).predict(inputs)  # compiles
    tracemalloc.start()
    try:
        model = KernelClassifier(memory="16MB", n_jobs=2).fit(inputs, labels)
        model.predict(inputs[:300])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.certificate_.certified
    assert peak < 16e6


def test_solutions_that_cannot_fit_in_the_memory_are_refused_at_once(alone):
    with pytest.raises(TooLargeError, match=r"4,498,500 problems.* GB.* 100 MB.*regress"):
        KernelClassifier(memory="100MB").fit(*classes(3000, 2))
    assert not alone


@pytest.mark.parametrize("count", [2, 12])
def test_a_kernel_that_is_not_ready_in_time_leaves_a_constant_model(count, monkeypatch):
    monkeypatch.setattr(Clock, "time_left", -1.0)
    model = KernelClassifier(kernel=kernels.Subsequences(2, 0.5), time_limit=1)
    texts = ["ab" * (40 + number) for number in range(120)]
    with pytest.warns(NotCertifiedWarning, match="time limit of 1 s"):
        model.set_params(kernel=kernels.Nystroem(model.kernel, 100)).fit(
            texts, np.arange(120) % count
        )
    assert {each.backend for each in model.solutions_} == {"none"}
    assert len(set(model.predict(texts))) == 1
