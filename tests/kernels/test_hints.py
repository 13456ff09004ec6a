"""Solvers use a kernel's hints. Certificates and predictions go by `block`, whatever those say."""

import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

from kernelopt import NotPSDError, Problem, kernels, losses, solve, tuning
from kernelopt.base.errors import InputError
from kernelopt.estimators import KernelClassifier
from kernelopt.gram import GramSource
from kernelopt.gram.blocks import BlockGram
from kernelopt.kernels import Hints, Profile
from kernelopt.kernels.base import hints
from kernelopt.runtime.resources import Resources
from kernelopt.testing import check_kernel

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(size=(600, 3)), RANDOM.normal(size=(20, 3))
Y = np.where(X[:, 0] * X[:, 1] + 0.3 * RANDOM.normal(size=600) > 0, 1.0, -1.0)
#: Too little to store the matrix, or to check all of it.
LITTLE = "3MB"


def bell(A, B):
    return np.exp(-0.5 * cdist(A, B, "sqeuclidean"))


def square(A, B):
    return (A @ B.T) ** 2


def pairs(A):
    return (A[:, :, None] * A[:, None]).reshape(len(A), -1)


def bell_hints(gamma=0.5, **options):
    return Hints(profiles=[Profile("exp", "sqeuclidean", gamma=gamma)], **options)


class Own(kernels.Kernel):
    def __init__(self, formula, given):
        self.formula, self.given, self.entries, self.threads = formula, given, 0, set()

    def block(self, A, B):
        self.entries += len(A) * len(B)
        self.threads.add(threading.get_ident())
        return self.formula(A, B)

    def __hints__(self):
        return self.given


BELL, SQUARE = Own(bell, bell_hints()), Own(square, Hints(features=pairs))


def problem(kernel, loss=None):
    return Problem(X, Y, kernel=kernel, loss=loss or losses.Hinge(), C=1)


def assert_true_of(formula, solution):
    """The hinge SVM's two objectives and its predictions, from the formula alone."""
    K, a, lam, u = formula(X, X), solution.coef, solution.problem.lam, solution.dual
    primal = np.maximum(1 - Y * (K @ a + solution.intercept), 0).mean() + lam * a @ K @ a
    assert solution.certificate.primal_objective == pytest.approx(primal, rel=1e-9)
    dual = u @ Y - u @ K @ u / (4 * lam)
    assert solution.certificate.lower_bound <= dual + 1e-12
    if solution.status == "optimal":
        assert primal - dual <= 1.001e-6 * primal
    expected = formula(NEW, X) @ a + solution.intercept
    assert_allclose(solution.decision_function(NEW), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        (BELL, bell),
        (2 * BELL + 1, lambda A, B: 2 * bell(A, B) + 1),
        (BELL**2, lambda A, B: bell(A, B) ** 2),
        (
            kernels.Columns(BELL, [0, 1]) + 3 * (kernels.Linear() + BELL),
            lambda A, B: bell(A[:, :2], B[:, :2]) + 3 * (A @ B.T + bell(A, B)),
        ),
        (SQUARE, square),
        (Own(square, Hints(features=lambda A: sparse.csr_array(pairs(A)))), square),
        (0.5 * SQUARE + kernels.Linear() + 2, lambda A, B: square(A, B) / 2 + A @ B.T + 2),
    ],
)
def test_solvers_go_by_the_hints_and_the_answer_is_true(kernel, formula):
    source = GramSource(kernel, X)
    exact = source.gram(Resources(LITTLE, n_jobs=1))
    hinted = source.solvers_gram(exact)
    assert type(exact) is BlockGram
    assert hinted.space is not None or hinted.has_float32
    assert_allclose(hinted.square(np.arange(50)), formula(X[:50], X[:50]), atol=1e-11)
    solution = solve(problem(kernel), memory=LITTLE)
    assert solution.status == "optimal"
    assert_true_of(formula, solution)


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Logistic()], ids=repr)
def test_block_is_called_for_the_checker_alone(loss):
    kernel = Own(bell, bell_hints())
    task, options = problem(kernel, loss), {"memory": LITTLE, "n_jobs": 1}
    solve(task, **options)
    with_hints, kernel.entries, kernel.given = kernel.entries, 0, Hints()
    solve(task, **options)
    samples = 6 * 354**2
    assert with_hints - samples < min(2.5 * 600**2, (kernel.entries - samples) / 2)


def off_on_one_row(A, B):
    return bell(A, B) * np.outer(*(np.where(C[:, 0] == X[77, 0], 1.5, 1) for C in (A, B)))


def with_nan(A):
    return np.where(A[:, :1] == X[77, 0], np.nan, pairs(A))


@pytest.mark.parametrize(
    ("formula", "given"),
    [
        (bell, bell_hints(0.51)),
        (bell, bell_hints(np.nan)),
        (bell, bell_hints(-1e300)),
        (bell, bell_hints("wide")),
        (bell, Hints(profiles=[Profile("power", "dot", power=-1)])),
        (off_on_one_row, bell_hints()),
        (square, Hints(features=lambda A: A)),
        (square, Hints(features=lambda A: pairs(A)[:-1])),
        (square, Hints(features=with_nan)),
    ],
)
def test_a_wrong_hint_is_dropped_with_a_warning(formula, given):
    with pytest.warns(RuntimeWarning, match="hints of"):
        solution = solve(problem(Own(formula, given)))
    assert solution.status == "optimal"
    assert_true_of(formula, solution)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
@pytest.mark.parametrize("memory", [LITTLE, "1GB"])
@pytest.mark.parametrize(
    ("formula", "given"),
    [(bell, bell_hints(0.6)), (off_on_one_row, bell_hints()), (square, Hints(features=np.sin))],
)
def test_a_wrong_hint_that_slips_through_proves_nothing_false(formula, given, memory, monkeypatch):
    monkeypatch.setattr("kernelopt.gram.hinted._TOLERANCE", np.inf)
    assert_true_of(formula, solve(problem(Own(formula, given)), memory=memory, time_limit=0.5))


def test_a_hint_does_not_vouch_for_an_indefinite_block(monkeypatch):
    monkeypatch.setattr("kernelopt.gram.hinted._TOLERANCE", np.inf)
    with pytest.raises(NotPSDError):
        solve(problem(Own(lambda A, B: bell(A, B) - 0.1, bell_hints())))


def test_check_kernel_reports_a_wrong_hint():
    check_kernel(BELL + SQUARE, max_examples=5)
    with pytest.raises(AssertionError, match="disagrees with its compiled form"):
        check_kernel(Own(bell, bell_hints(0.6)))
    with pytest.raises(AssertionError, match="disagrees with its features"):
        check_kernel(Own(square, Hints(features=np.abs)))


def test_hints_are_inherited_only_with_block():
    class Renamed(kernels.Gaussian):
        pass

    class Doubled(Renamed):
        def block(self, A, B):
            return 2 * super().block(A, B)

    assert hints(Renamed(1)) == hints(kernels.Gaussian(1)) != Hints()
    assert hints(Doubled(1)) == hints(Doubled(1) + 1) == Hints()


def test_a_subclass_may_have_any_ordinary_attribute():
    @dataclass(frozen=True)
    class Busy(kernels.Gaussian):
        hints: str
        profile: str
        features: str
        threadsafe: str

    assert_true_of(bell, solve(problem(Busy(0.5, *"abcd"))))


def test_a_block_that_is_not_declared_thread_safe_stays_on_one_thread():
    kernel = Own(bell, bell_hints())
    solve(problem(kernel), memory=LITTLE, n_jobs=3)
    assert kernel.threads == {threading.get_ident()}


def test_sums_of_built_in_kernels_stay_compiled_or_features():
    def gram(kernel):
        source = GramSource(kernel, X)
        return source.solvers_gram(source.gram(Resources(n_jobs=1)))

    gaussian = kernels.Gaussian(0.5)
    for kernel in (2 * gaussian, gaussian + 1, gaussian + kernels.Matern() + kernels.Linear()):
        assert gram(kernel).has_float32
    for kernel in (2 * kernels.Linear() + 1, kernels.Nystroem(gaussian, 20) + kernels.Linear()):
        assert gram(kernel).space is not None


@pytest.mark.filterwarnings("ignore::kernelopt.tuning.TuningWarning")
@pytest.mark.parametrize(
    "kernel", [2 * BELL + 1, 2 * kernels.Gaussian(0.5) + 1], ids=["own", "sum"]
)
def test_searches_and_classes_agree_with_the_plain_function(kernel):
    plain = kernels.from_function(lambda A, B: 2 * bell(A, B) + 1, vectorized=True)
    labels = np.digitize(X[:150, 0] * X[:150, 1], [-0.3, 0.3])
    values, scores = [], []
    for each in (kernel, plain):
        model = KernelClassifier(kernel=each, tol=1e-9).fit(X[:150], labels)
        values.append(model.decision_function(NEW))
        search = tuning.tune(problem(each), {"C": [0.3, 3]}, cv=2, tol=1e-9)
        scores.append(search.scores)
    assert_allclose(*values, atol=1e-3)
    assert_allclose(*scores)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Profile("gauss", "dot"),
        lambda: Profile("exp", "l2"),
        lambda: Hints(profiles=Profile("exp", "dot")),
        lambda: Hints(features=X),
        lambda: solve(problem(Own(bell, None))),
    ],
)
def test_malformed_hints_are_refused(make):
    with pytest.raises(InputError, match="must be"):
        make()


class Fourfold(kernels.Kernel):
    def block(self, X, Z):
        return 4 * X @ Z.T

    def __hints__(self):
        return kernels.Hints(features=lambda X: np.multiply(X, 2, out=X))


def test_features_that_are_made_in_place_leave_the_checker_s_rows_alone():
    Z = np.random.default_rng(0).normal(size=(300, 3))
    own, twin = (kernels.LengthScales(k, [1, 2, 3]) for k in (Fourfold(), 4 * kernels.Linear()))
    problem = Problem(Z, Z[:, 0] + Z[:, 1] ** 2, kernel=twin, loss=losses.Squared(), lam=1)
    found = solve(problem.replace(kernel=own), memory="2MB").certificate  # too little to store it
    assert found.primal_objective == pytest.approx(solve(problem).certificate.primal_objective)


class NearlyLinear(kernels.Kernel):
    def block(self, X, Z):
        return X @ Z.T + 1e-4 * kernels.Gaussian(50).block(X, Z)

    def __hints__(self):
        return kernels.Hints(features=lambda X: X)


def test_hints_cannot_make_separable_classes_infeasible():
    random = np.random.default_rng(0)
    Z = random.normal(size=(60, 3))
    problem = Problem(Z, random.random(60) < 0.5, kernel=NearlyLinear(), loss=losses.HardMargin())
    assert solve(problem, backend="primal").status == "optimal"


def test_a_user_s_encoding_never_runs_on_two_threads_at_once():
    running = []

    def encode(X):
        running.append(None)
        time.sleep(0.001)
        running.pop()
        assert not running
        return X

    Z = np.random.default_rng(0).normal(size=(4000, 3))
    kernel = kernels.Mapped(kernels.Gaussian(0.5), encode, vectorized=True)
    model = KernelClassifier(kernel=kernel, n_jobs=2).fit(Z[:90], Z[:90].argmax(axis=1))
    assert model.score(Z, Z.argmax(axis=1)) > 0.8
