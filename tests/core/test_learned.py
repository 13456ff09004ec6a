"""Multiple kernel learning, against hand-written cvxpy and fits at fixed weights."""

import dataclasses
import pickle
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from sklearn.model_selection import KFold, cross_val_score

import kernelopt
from kernelopt import (
    Function,
    Problem,
    capacity,
    certify,
    kernels,
    losses,
    penalties,
    plot,
    solve,
    to_cvxpy,
    tuning,
)
from kernelopt.estimators import KernelClassifier, KernelRegressor, compact
from kernelopt.gram.learned import LearnedGram

random = np.random.default_rng(0)
X = random.normal(size=(40, 4))
t = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 - 1 + 0.2 * random.normal(size=40)
y, PARTS = np.sign(t), [kernels.Columns(kernels.Gaussian(0.5), [j]) for j in range(4)]
LEARNED = kernels.Learned(PARTS)


def laplace(A, B):
    return np.exp(-np.abs(A[:, None, 2] - B[:, 2]))


def svm(kernel=LEARNED, **options):
    return Problem(X, y, **{"kernel": kernel, "loss": losses.Hinge(), "lam": 0.02} | options)


def at(weights, parts=PARTS):
    return sum(w * kernel for w, kernel in zip(weights, parts, strict=True) if w)


def hinge(p):
    return cp.mean(cp.pos(1 - cp.multiply(y, p)))


MIXED = [kernels.from_function(laplace, vectorized=True), kernels.Nystroem(PARTS[0], 8), PARTS[1]]
#: Each has its problem's arguments, and its objective and constraints by hand.
CASES = {
    "hinge": ({}, lambda p, r: (hinge(p) + 0.02 * r**2, [])),
    "lp": ({"kernel": kernels.Learned(PARTS, 2)}, lambda p, r: (hinge(p) + 0.02 * r**2, [])),
    "any kernels": ({"kernel": kernels.Learned(MIXED)}, lambda p, r: (hinge(p) + 0.02 * r**2, [])),
    "norm": ({"penalty": penalties.Norm(), "lam": 0.07}, lambda p, r: (hinge(p) + 0.07 * r, [])),
    "ball": ({"penalty": penalties.NormBall(2)}, lambda p, r: (hinge(p), [r <= 2])),
    "hard margin": (
        {"loss": losses.HardMargin(), "lam": 0.5},
        lambda p, r: (r**2 / 2, [cp.multiply(y, p) >= 1]),
    ),
    "own loss": (
        {"loss": losses.from_function(lambda p, y: np.abs(p - y) ** 1.5)},
        lambda p, r: (cp.mean(cp.abs(p - y) ** 1.5) + 0.02 * r**2, []),
    ),
    "constraints": (
        {"constraints": lambda f, X, y: [f(X[:9]) <= 0.5]},
        lambda p, r: (hinge(p) + 0.02 * r**2, [p[:9] <= 0.5]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_equal_to_cvxpy(name):
    problem = svm(**CASES[name][0])
    parts, power = problem.kernel.kernels, problem.kernel.p
    spectra = [np.linalg.eigh(kernel(X)) for kernel in parts]
    factors = [V[:, w > 1e-13] * np.sqrt(w[w > 1e-13]) for w, V in spectra]
    betas, q = [cp.Variable(L.shape[1]) for L in factors], 2 * power / (power + 1)
    p = sum(L @ beta for L, beta in zip(factors, betas, strict=True)) + cp.Variable()
    norms = cp.hstack([cp.norm(beta) for beta in betas])
    objective, constraints = CASES[name][1](p, cp.norm(norms, q))
    value = cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    solution = solve(problem)
    certificate, weights = solution.certificate, solution.kernel_weights
    assert certificate.lower_bound * (1 - 1e-7) <= value <= certificate.upper_bound * (1 + 1e-7)
    expected = np.where(norms.value > 1e-5, norms.value, 0) ** (2 - q)
    np.testing.assert_allclose(weights, expected / np.linalg.norm(expected, power), atol=0.01)
    assert list(weights == 0) == list(expected == 0)
    assert certificate.distance_bound is None
    assert np.linalg.norm(weights, power) == pytest.approx(1, abs=1e-14)
    values = at(weights, parts)(X) @ solution.coef + solution.intercept
    np.testing.assert_allclose(solution.decision_function(X), values, atol=1e-8)


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_cvxpy_backends_and_programs(form):
    best, program = solve(svm()), to_cvxpy(svm(), form)
    optimum = pytest.approx(best.certificate.primal_objective, rel=2e-6)
    assert program.problem.solve("CLARABEL") == optimum
    for solution in program.solution(), solve(svm(), backend=form):
        assert solution.certificate.primal_objective == optimum
        assert list(solution.kernel_weights == 0) == list(best.kernel_weights == 0)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
def test_a_ball_that_only_the_best_weights_fit_into():
    least = solve(svm(loss=losses.HardMargin(), lam=1)).certificate.primal_objective
    equal = solve(svm(at(np.full(4, 0.25)), loss=losses.HardMargin(), lam=1))
    assert equal.certificate.lower_bound > 1.1 * least
    for share, status in (1.02, "optimal"), (0.98, "infeasible"):
        penalty = penalties.SquaredNorm() + penalties.NormBall(np.sqrt(share * least))
        solution = solve(svm(loss=losses.HardMargin(), penalty=penalty, lam=1))
        assert solution.status == status
        assert share < 1 or solution.certificate.primal_objective == pytest.approx(least, rel=2e-6)


def test_linear_parts_on_raw_columns():
    """Their scales differ by 1e4, and Newton's first steps raise the objective."""
    path = Path(__file__).parents[2] / "examples" / "winequality-red.csv"
    table = np.loadtxt(path, delimiter=";", skiprows=1, max_rows=600)
    kernel = kernels.Learned([kernels.Columns(kernels.Linear(), [j]) for j in range(11)])
    rows, signs = table[:, :-1], np.where(table[:, -1] > 5, 1, -1)
    certificate = solve(Problem(rows, signs, kernel=kernel, loss=losses.Hinge(), C=0.1)).certificate
    w, b = cp.Variable(11), cp.Variable()
    objective = cp.mean(cp.pos(1 - cp.multiply(signs, rows @ w + b))) + cp.norm1(w) ** 2 / 120
    assert certificate.certified
    assert certificate.upper_bound == pytest.approx(
        cp.Problem(cp.Minimize(objective)).solve("CLARABEL"), rel=2e-6
    )


def test_an_interrupt_before_the_first_step_has_the_warm_start(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    start = solve(svm())
    monkeypatch.setattr(LearnedGram, "at", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        solve(svm(lam=0.01), warm_start=start)
    assert caught.value.solution is start


def test_rounded_parts_cost_no_more_for_being_many():
    part = kernels.from_function(lambda A, B: PARTS[0](A, B).astype(np.float32), vectorized=True)
    one, many = (solve(svm(kernels.Learned([part] * count))).certificate for count in (1, 12))
    assert any("may move the optimum" in each for each in one.assumptions)
    assert many.assumptions == one.assumptions


def test_derivatives_and_nu():
    problem = svm(loss=losses.NuHinge(0.5), constraints=lambda f, X, y: [f.derivative(X, 0) >= 0])
    solution = solve(problem)
    assert solution["f"].derivative(X, 0).min() >= 0
    same = solve(problem.replace(kernel=at(solution.kernel_weights)))
    assert solution.certificate.primal_objective == pytest.approx(
        same.certificate.primal_objective, rel=3e-6
    )


def test_a_kernel_of_no_weight_is_never_called_again():
    calls = []
    idle = kernels.from_function(lambda A, B: calls.append(1) or laplace(A, B) / 9, vectorized=True)
    solution = solve(svm(kernels.Learned([*PARTS[:2], idle])))
    calls.clear()
    solution.predict(X)
    assert (solution.kernel_weights[2], calls) == (0, [])


def test_an_indefinite_part_is_refused_even_if_it_would_get_no_weight():
    bad = kernels.from_function(lambda A, B: -1e-3 * laplace(A, B), vectorized=True)
    with pytest.raises(kernelopt.NotPSDError):
        solve(svm(kernels.Learned([*PARTS, bad])))


def test_the_optimum_at_other_weights_is_not_certified():
    best, equal = solve(svm()), np.full(4, 0.25)
    fixed = solve(svm(at(equal)))
    posing = dataclasses.replace(
        fixed, _model=dataclasses.replace(fixed._model, kernel_weights=equal)
    )
    certificate = certify(svm(), posing)
    assert not certificate.certified
    assert certificate.primal_objective == pytest.approx(fixed.certificate.primal_objective)
    assert certificate.lower_bound <= best.certificate.upper_bound
    with pytest.raises(kernelopt.KerneloptError, match="no weights"):
        certify(svm(), fixed)
    lying = dataclasses.replace(best, _model=dataclasses.replace(best._model, kernel_weights=equal))
    with pytest.raises(kernelopt.KerneloptError, match="fitted kernel"):
        certify(svm(), lying)


def test_files_pickles_and_warm_starts(tmp_path):
    solution = solve(svm())
    solution.save(tmp_path / "model")
    for copy in kernelopt.load(tmp_path / "model"), pickle.loads(pickle.dumps(solution)):
        assert list(copy.kernel_weights) == list(solution.kernel_weights)
        assert list(copy.decision_function(X)) == list(solution.decision_function(X))
        assert copy.verify(X, y).certified
        assert len(solve(svm(), warm_start=copy).history) == 1


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
def test_a_solve_that_is_cut_short_has_true_bounds():
    optimum, solution = solve(svm()).certificate, solve(svm(), time_limit=0)
    assert solution.status == "time_limit"
    assert solution.certificate.lower_bound <= optimum.upper_bound
    assert solution.certificate.upper_bound >= optimum.lower_bound
    assert solution.kernel_weights.sum() == pytest.approx(1)


def test_estimators(tmp_path):
    labels = np.array(["a", "b", "c"])[np.digitize(t, [-0.7, 0.3])]
    model = KernelClassifier(kernel=LEARNED, C=3).fit(X, labels)
    pair = Problem(
        X[labels != "c"], labels[labels != "c"], kernel=LEARNED, loss=losses.Hinge(), C=3
    )
    np.testing.assert_allclose(model.kernel_weights_[0], solve(pair).kernel_weights, atol=0.01)
    assert model.kernel_weights_.shape == (3, 4)
    model.save(tmp_path / "model")
    loaded = kernelopt.load(tmp_path / "model")
    assert [each.certified for each in loaded.verify(X, labels)] == [True] * 3
    for copy in loaded, compact(model):
        assert list(copy.predict(X)) == list(model.predict(X))
        assert (copy.kernel_weights_ == model.kernel_weights_).all()
    assert not hasattr(KernelRegressor().fit(X, t), "kernel_weights_")


@pytest.mark.filterwarnings("ignore::kernelopt.tuning.TuningWarning")
def test_tune_learns_the_weights_in_each_fold():
    problem, folds = Problem(X, t, kernel=LEARNED, loss=losses.Squared(), lam=0.1), KFold(2)
    model = KernelRegressor(kernel=LEARNED, loss=losses.Squared(), lam=0.02)
    expected = pytest.approx(cross_val_score(model, X, t, cv=folds).mean(), abs=1e-3)
    grid, options = {"lam": [0.02, 10]}, {"cv": folds, "tol": 1e-6}
    assert tuning.tune(problem, grid, **options).best_score == expected
    assert tuning.tune(model, grid, X=X, y=t, **options).best_score == expected


def test_plots_show_the_weights_and_the_functions():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    solution = solve(svm())
    weights = solution.kernel_weights
    assert [bar.get_width() for bar in plot.kernel_weights(solution).patches] == list(weights)
    for j, panel in zip(np.flatnonzero(weights), plot.components(solution), strict=True):
        across, up = panel.lines[0].get_data()
        expected = weights[j] * PARTS[j](np.tile(across[:, None], 4), X) @ solution.coef
        np.testing.assert_allclose(up, expected, atol=1e-9)
        assert panel.get_xlabel() == f"column {j}"
    pyplot.close("all")


REFUSED = {
    "list of kernels": lambda: kernels.Learned(kernels.Linear()),
    "from 1 to": lambda: kernels.Learned([]),
    "at least 1": lambda: kernels.Learned(PARTS, 0.5),
    "outermost": lambda: 2 * LEARNED,
    "write it out": lambda: Function(LEARNED),
    "penalty on the norm": lambda: svm(penalty=penalties.L1()),
    "OneClass": lambda: svm(loss=losses.EnclosingBall(0.5)),
    "weights that were learned": lambda: LEARNED(X),
    "Pass a solution": lambda: certify(svm(), np.zeros(40)),
    "weighted sum": lambda: tuning.descend(svm(), ["lam"]),
    "left out": lambda: solve(svm()).leave_one_out(),
    "kernel_weights": lambda: capacity.report(solve(svm())),
    "multiclass='ovr'": lambda: KernelClassifier(kernel=LEARNED, multiclass="multinomial").fit(
        X, np.arange(40) % 3
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_refusals(words):
    with pytest.raises(ValueError, match=words):
        REFUSED[words]()
