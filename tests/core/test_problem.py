import pickle

import numpy as np
import pandas as pd
import pytest
from cases import GAUSSIAN, LOSSES, PENALTIES, WHOLE_MODELS, data, make
from scipy import sparse

from kernelopt import KerneloptError, Problem, certify, kernels, load, losses, penalties, solve

X, TARGETS = data(6)
VALID = {"X": X, "y": [0, 1, 0, 1, 0, 1], "kernel": GAUSSIAN, "loss": losses.Hinge(), "C": 1}


def spoiled(value):
    return np.where(np.arange(18).reshape(6, 3) == 7, value, X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoiled(np.nan)}, "NaN at row 2, column 1"),
        ({"X": sparse.csr_array(spoiled(np.inf))}, "infinity at row 2, column 1"),
        ({"X": X[:, 0]}, "reshape"),
        ({"X": X[:0], "y": []}, "no rows"),
        ({"X": X + 1j}, "real numbers"),
        ({"X": [["a"]] * 6}, "real numbers"),
        ({"y": [0, 1]}, "y has 2 rows, but X has 6"),
        ({"y": None}, "needs targets"),
        ({"y": [1] * 6}, "only one class"),
        ({"y": [0, 1, 2] * 2}, r"3 classes \(0, 1, 2\)"),
        ({"y": [0, 1, np.nan] * 2}, "NaN"),
        ({"y": ["a", np.nan] * 3}, "missing"),
        ({"y": pd.array(["a", "b", None] * 2)}, "missing"),
        ({"y": [0, 1, np.inf] * 2, "loss": losses.Squared()}, "infinity"),
        ({"y": np.ones((6, 2)), "loss": losses.Squared()}, "one value per row"),
        ({"y": -(TARGETS**2), "loss": losses.Poisson()}, "negative"),
        ({"sample_weight": [1, -1] * 3}, "negative"),
        ({"sample_weight": [1, 0] * 3}, "one class.*with weight"),
        ({"sample_weight": [0] * 6}, "sums to 0"),
        ({"sample_weight": [1]}, "one value per row"),
        ({"C": 0}, "C must be a finite number above 0, got 0"),
        ({"C": None, "lam": -1}, "lam must be"),
        ({"C": None, "lam": np.nan}, "lam must be"),
        ({"lam": 1}, "not both"),
        ({"C": None}, "Give lam"),
        ({"kernel": "rbf"}, "kernels.Gaussian"),
        ({"loss": losses.Hinge}, "Call it"),
        ({"X": 1e30 * X, "kernel": kernels.Polynomial(20)}, "overflows"),
        ({"covariates": np.ones(6)}, "combination"),
        ({"covariates": np.ones((5, 1))}, "covariates has shape"),
        ({"loss": losses.NuHinge(0.5), "penalty": penalties.Norm()}, "squared norm"),
    ],
)
def test_bad_input_is_refused_when_the_problem_is_made(change, message):
    with pytest.raises(KerneloptError, match=message) as caught:
        Problem(**VALID | change)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "libsvm"}, "'smo'"),
        ({"tol": 0}, "tol"),
        ({"memory": "lots"}, "2GB"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"time_limit": -1}, "time_limit"),
        ({"solver": "nothing"}, "CLARABEL"),
        ({"solver": "ECOS", "backend": "smo"}, "does not use"),
        ({"warm_start": np.zeros(6)}, "earlier solve"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        solve(Problem(**VALID), **options)


def test_a_backend_says_why_it_cannot_take_a_problem():
    with pytest.raises(ValueError, match=r"'smo' cannot.*piecewise linear-quadratic.*Logistic"):
        solve(make(losses.Logistic()), backend="smo")
    with pytest.raises(ValueError, match="no cvxpy form"):
        solve(make(losses.from_function(lambda p, y: (p - y) ** 2)), backend="dual")


def test_an_infeasible_nu_is_refused_before_any_kernel_is_computed():
    class Untouchable(kernels.Kernel):
        def block(self, X, Z):
            raise AssertionError("computed")

    with pytest.raises(ValueError, match=r"nu=0.5 is infeasible.*0.333333"):
        Problem(X, [1, 0, 0, 0, 0, 0], kernel=Untouchable(), loss=losses.NuHinge(0.5))


def test_bad_input_at_prediction_and_certification():
    problem = Problem(**VALID | {"kernel": kernels.Polynomial(9)})
    solution = solve(problem)
    for rows, message in (
        (X[:, :2], "2 columns"),
        (spoiled(np.nan), "NaN"),
        (1e300 * X, "overflows"),
    ):
        with pytest.raises(ValueError, match=message):
            solution.predict(rows)
    assert solution.predict(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match="coef has shape"):
        certify(problem, np.zeros(5))
    with pytest.raises(ValueError, match="has none"):
        certify(problem.replace(fit_intercept=False), np.zeros(6), 1.0)
    with pytest.raises(ValueError, match="no explicit features"):
        solution.weight_vector()


@pytest.mark.parametrize("backend", ["primal", "dual", "smo", "newton"])
def test_the_callers_arrays_are_neither_changed_nor_shared(backend):
    arrays = {
        "X": X.copy(),
        "y": TARGETS.copy(),
        "sample_weight": np.arange(1.0, 7),
        "covariates": X[:, 0] ** 2,
    }
    copies = {name: array.copy() for name, array in arrays.items()}
    problem = Problem(**VALID | arrays | {"loss": losses.Squared()})
    solve(problem, backend=backend)
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, copies[name])
        array[...] = 0  # still writeable
        np.testing.assert_array_equal(getattr(problem, name).ravel(), copies[name].ravel())


def test_a_problem_is_immutable_and_replace_copies_it():
    problem = Problem(**VALID | {"C": 2, "sample_weight": [2] * 6})
    assert problem.lam == 1 / (2 * 2 * 12)
    with pytest.raises(AttributeError, match="replace"):
        problem.lam = 1
    with pytest.raises(ValueError, match="read-only"):
        problem.X[0] = 0
    assert pytest.approx(1 / 12) == problem.replace(lam=0.5).C
    assert problem.replace(sample_weight=None).lam == 1 / (2 * 2 * 6)
    assert problem.C == 2
    with pytest.raises(ValueError, match="no argument 'gamma'"):
        problem.replace(gamma=1)


def test_parts_problems_and_solutions_pickle():
    for part in [*LOSSES, *WHOLE_MODELS, *PENALTIES, 2 * losses.Hinge() + losses.Logistic() + 1]:
        copy = pickle.loads(pickle.dumps(part))
        assert (copy, hash(copy)) == (part, hash(part))
        assert eval(repr(part), vars(losses) | vars(penalties)) == part
    solution = solve(make(losses.Poisson()))
    copy = pickle.loads(pickle.dumps(solution))
    np.testing.assert_array_equal(copy.predict(X), np.exp(solution.decision_function(X)))
    assert certify(copy.problem, copy.coef, copy.intercept, copy.dual).certified


def test_a_problem_describes_itself():
    text = make(losses.EpsilonInsensitive(0.25)).describe()
    for line in (
        "sum_i w_i l(p_i, y_i) + lam r^2",
        "- z^2 / (4 lam)",
        "sum_i u_i = 0",
        "epsilon = 0.25",
    ):
        assert line in text
    assert "z <= lam" in make(losses.Hinge(), penalty=penalties.Norm()).describe()
    for loss in [*LOSSES, *WHOLE_MODELS, losses.Hinge() + losses.Logistic()]:
        for penalty in PENALTIES[: 1 if loss in WHOLE_MODELS else None]:
            problem = make(loss, penalty=penalty)
            latex = problem._repr_latex_()
            assert latex.count("{") == latex.count("}")
            assert not set(problem.describe()) & set("\\{}")


def test_margin_rows_match_the_multipliers():
    problem = make(losses.Hinge(), rows=80, C=2)
    solution = solve(problem, tol=1e-12)
    alpha, rows = problem.y * solution.coef, solution.margin_rows(tol=1e-6)
    np.testing.assert_array_equal(rows.outside, np.flatnonzero(alpha == 0))
    np.testing.assert_array_equal(rows.inside, np.flatnonzero(np.isclose(alpha, 2, rtol=1e-12)))
    assert sum(map(len, rows)) == 80
    assert min(map(len, rows)) > 0


def test_a_writable_memory_map_is_copied(tmp_path):
    np.save(tmp_path / "X.npy", np.eye(2))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r+")
    problem = Problem(mapped, [0, 1], kernel=kernels.Linear(), loss=losses.Hinge(), C=1)
    mapped[0, 0] = np.nan
    np.testing.assert_array_equal(problem.X, np.eye(2))


def test_covariates_in_a_frame_are_matched_by_name(tmp_path):
    random = np.random.default_rng(0)
    rows, extra = (
        random.normal(size=(30, 1)),
        pd.DataFrame(random.normal(size=(30, 2)), columns=["age", "dose"]),
    )
    target = 3 * extra["age"] - extra["dose"]
    problem = Problem(
        rows, target, kernel=kernels.Linear(), loss=losses.Squared(), C=1, covariates=extra
    )
    solution = solve(problem.replace(C=2))
    solution.save(tmp_path / "model")
    for model in solution, load(tmp_path / "model"):
        found = model.predict(rows, covariates=extra[["dose", "age"]])
        np.testing.assert_allclose(found, target, atol=1e-6)
        assert model.verify(rows, target, covariates=extra).certified
