"""Solvers read a table of a function of the distance. Certificates go by the function itself."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from kernelopt import NotPSDError, Problem, kernels, losses, solve, tuning
from kernelopt.base.errors import InputError
from kernelopt.gram import GramSource, curves
from kernelopt.gram.blocks import BlockGram
from kernelopt.kernels import Radial
from kernelopt.runtime.resources import Resources
from kernelopt.testing import check_kernel
from kernelopt.tuning.grids import default_grid

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(size=(450, 3)), 30 * RANDOM.normal(size=(20, 3)) ** 3
X[1], X[3] = X[0], X[2] + 1e-3
Y = np.where(X[:, 0] * X[:, 1] + 0.3 * RANDOM.normal(size=450) > 0, 1.0, -1.0)


def decay(r):
    return np.exp(-r)


def wendland(r):
    return np.maximum(1 - r / 2.7, 0) ** 4 * (4 * r / 2.7 + 1)


FUNCTIONS = {
    "kink at zero": decay,
    "cusp": lambda r: np.exp(-np.sqrt(r)),
    "bell": lambda r: 1e4 * np.exp(-r * r),
    "compact": wendland,
    "spherical": lambda r: np.where(r < 1.7, 1 - 1.5 * r / 1.7 + 0.5 * (r / 1.7) ** 3, 0),
    "waves": lambda r: np.sinc(r) + decay(r),
    "heavy tail": lambda r: (1 + r * r) ** -0.1,
    "nugget": lambda r: decay(r) + (r == 0),
    "in place": lambda r: np.exp(np.negative(r, out=r), out=r),
}


def problem(kernel, loss=None):
    return Problem(X, Y, kernel=kernel, loss=loss or losses.Hinge(), C=1)


def assert_true_of(formula, solution):
    K, a, lam, u = formula(X, X), solution.coef, solution.problem.lam, solution.dual
    primal = np.maximum(1 - Y * (K @ a + solution.intercept), 0).mean() + lam * a @ K @ a
    dual = u @ Y - u @ K @ u / (4 * lam)
    assert solution.certificate.primal_objective == pytest.approx(primal, rel=1e-9)
    assert solution.certificate.lower_bound <= dual + 1e-12
    assert solution.status != "optimal" or primal - dual <= 1.001e-6 * primal
    expected = formula(NEW, X) @ a + solution.intercept
    assert_allclose(solution.decision_function(NEW), expected, atol=1e-9)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("scale", [1.3, (0.5, 2, 1e3)])
def test_the_table_follows_the_function_and_the_checker_has_none(name, scale):
    function, rows = FUNCTIONS[name], np.arange(450)
    source, K = GramSource(Radial(function, scale), X), function(cdist(X / scale, X / scale))
    exact = source.gram(Resources("3MB", n_jobs=1))
    tabulated = source.solvers_gram(exact)
    assert type(exact) is BlockGram
    assert_allclose(exact.square(rows), K, rtol=0, atol=1e-12 * K.max())
    for float32, error in ((False, 1e-7 if name == "spherical" else 1e-10), (True, 2e-5)):
        strip = tabulated.strip(rows, float32=float32)
        assert (strip.dtype == np.float32) == float32
        assert_allclose(strip.block(rows), K, rtol=0, atol=error * K.max())


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        (Radial(wendland, 0.9), lambda A, B: wendland(cdist(A, B) / 0.9)),
        (
            kernels.Normalized(Radial(decay) + 1) * kernels.Gaussian(0.1) + Radial(wendland),
            lambda A, B: (
                (decay(cdist(A, B)) + 1) / 2 * decay(0.1 * cdist(A, B) ** 2) + wendland(cdist(A, B))
            ),
        ),
    ],
    ids=["alone", "combined"],
)
@pytest.mark.parametrize(("memory", "psd"), [("3MB", "sampled"), ("1GB", "checked")])
def test_the_answer_is_true_of_the_function(kernel, formula, memory, psd):
    solution = solve(problem(kernel), memory=memory)
    assert (solution.status, solution.certificate.psd) == ("optimal", psd)
    assert_true_of(formula, solution)


@pytest.mark.filterwarnings("ignore::kernelopt.NotCertifiedWarning")
@pytest.mark.parametrize("kernel", [Radial(decay), kernels.Matern(1, 0.7)], ids=repr)
def test_a_wrong_table_proves_nothing_false(kernel, monkeypatch):
    monkeypatch.setattr("kernelopt.gram.hinted._TOLERANCE", np.inf)
    monkeypatch.setattr(curves, "_FIT", 1.01 * curves._FIT)
    assert_true_of(kernel, solve(problem(kernel), time_limit=0.5))


@pytest.mark.parametrize("outlier", [1e6, 1e18])
def test_a_far_outlier_leaves_the_table_accurate(outlier):
    rows = np.r_[X, [[outlier, 0, 0]]]
    source = GramSource(Radial(decay), rows)
    tabulated = source.solvers_gram(source.gram(Resources("3MB", n_jobs=1)))
    assert_allclose(tabulated.square(np.arange(451)), decay(cdist(rows, rows)), rtol=0, atol=1e-10)


def test_an_indefinite_function_is_refused():
    with pytest.raises(NotPSDError):
        solve(problem(Radial(lambda r: np.exp(-(r**3)))))
    with pytest.raises(NotPSDError):
        check_kernel(Radial(lambda r: np.exp(-(r**3))))
    check_kernel(Radial(decay), max_examples=10)


@pytest.mark.filterwarnings("ignore::kernelopt.tuning.TuningWarning")
def test_it_is_tuned_by_name_and_pickled_as_its_twin_is():
    grid, twins = (
        {"kernel__length_scale": [0.5, 2], "C": [1]},
        (Radial(decay), kernels.Matern(nu=0.5)),
    )
    own, twin = (tuning.tune(problem(k), grid, cv=2, tol=1e-9).scores for k in twins)
    assert_allclose(own, twin)
    assert default_grid(problem(twins[0])).keys() == {"C", "kernel__length_scale"}
    assert default_grid(problem(Radial(decay, (1, 2, 3)))).keys() == {"C"}
    assert pickle.loads(pickle.dumps(Radial(decay, np.array([1, 2])))) == Radial(decay, (1, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3,), "needs a function"),
        ((decay, 0), "length_scale"),
        ((decay, [1, -1, 1]), "length_scale"),
        ((decay, [1, 2]), "3 columns, but there are 2 length scales"),
        ((lambda r: math.exp(-r),), "Write it with NumPy"),
        ((lambda r: 1 if r < 1 else 0,), "np.where"),
        ((lambda x, z: x @ z,), "fails on an array of distances"),
        ((lambda r: decay(r).sum(),), "one real number for each distance"),
        ((lambda r: np.sin(r) / r,), "nan at the distance 0"),
        ((lambda r: decay(r / (1 + r.mean())),), "its own distance alone"),
        ((lambda r: np.where(r < 4, decay(r), np.nan),), "undefined"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        solve(problem(Radial(*arguments)))


@pytest.mark.parametrize("skew", [0, 1e-13])
def test_a_block_serves_both_sides_only_if_it_shows_itself_symmetric(skew):
    entries = []

    def block(A, B):
        entries.append(len(A) * len(B))
        return decay(cdist(A, B)) + skew * A[:, :1]

    rows, weights = np.tile(X, (4, 1)), RANDOM.normal(size=1800)
    kernel = kernels.from_function(block, vectorized=True)
    gram, expected = GramSource(kernel, rows).gram(Resources("20MB")), block(rows, rows) @ weights
    entries.clear()
    assert_allclose(gram.times(weights), expected, rtol=0, atol=3e-13)
    assert (sum(entries) < 0.6 * 1800**2) == (skew == 0)
