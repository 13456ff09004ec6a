"""What is drawn is compared with the numbers that it stands for."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from sklearn.datasets import make_moons

from kernelopt import (
    Function,
    KerneloptError,
    Minimize,
    Problem,
    capacity,
    kernels,
    losses,
    penalties,
    plot,
    solve,
    tuning,
)

X, Y = make_moons(60, noise=0.2, random_state=0)
MOONS = Problem(X, Y, kernel=kernels.Gaussian(1), loss=losses.Hinge(), C=10)
CURVE = Problem(X[:, :1], X[:, 1], kernel=kernels.Gaussian(1), loss=losses.Squared(), C=1)


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(ax):
    """Lines and collections by their labels, with those of twin axes."""
    artists = [each for axes in ax.figure.axes for each in (*axes.lines, *axes.collections)]
    return {artist.get_label(): artist for artist in artists}


def search(grid):
    return tuning.tune(MOONS, grid, cv=2)


BY_COLUMN = kernels.Learned([kernels.Columns(kernels.Gaussian(1.0), [j]) for j in range(2)])
FIGURES = {
    "decision_boundary": lambda: [solve(MOONS)],
    "regression": lambda: [solve(CURVE)],
    "kernel_weights": lambda: [solve(MOONS.replace(kernel=BY_COLUMN))],
    "components": lambda: [solve(MOONS.replace(kernel=BY_COLUMN))],
    "surrogate_losses": lambda: [],
    "convergence": lambda: [solve(MOONS)],
    "path": lambda: [tuning.path(MOONS, [0.1, 0.01])],
    "heat_map": lambda: [search({"C": [1, 10], "kernel__gamma": [1, 2]})],
    "gram": lambda: [MOONS.kernel, X],
    "spectrum": lambda: [MOONS.kernel, X],
    "structural_risk": lambda: [capacity.structural_risk([solve(MOONS)])],
}
pytestmark = pytest.mark.filterwarnings("ignore::kernelopt.tuning.TuningWarning")


@pytest.mark.parametrize("name", plot.__all__)
def test_it_draws_on_the_given_axes_and_labels_them(name):
    figure, (ax, other) = plt.subplots(1, 2)
    assert getattr(plot, name)(*FIGURES[name](), ax=ax) is ax
    figure.canvas.draw()
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    assert ax.has_data()
    assert not other.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.NuHinge(0.3), losses.OneClass(0.2)])
def test_boundary_and_margins_lie_on_their_levels(loss):
    solution = solve(MOONS.replace(loss=loss))
    ax = plot.decision_boundary(solution)
    edge = solution.offsets[0] if len(solution.offsets) else 1
    contours = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    found = [pair for each in contours for pair in zip(each.levels, each.get_paths(), strict=True)]
    assert sorted(x for x, _ in found) == ([0] if loss.task == "novelty" else [-edge, 0, edge])
    for level, path in found:
        values = solution.decision_function(path.vertices)
        np.testing.assert_allclose(values, level, atol=0.01 * edge)
    np.testing.assert_array_equal(drawn(ax)["support vector"].get_offsets(), X[solution.support])


def test_names_and_labels_come_from_the_data():
    frame, labels = pd.DataFrame(X, columns=["width", "height"]), np.where(Y, "yes", "no")
    ax = plot.decision_boundary(solve(MOONS.replace(X=frame, y=labels)))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width", "height")
    np.testing.assert_array_equal(drawn(ax)["yes"].get_offsets(), X[Y == 1])


def test_a_constant_model_has_no_boundary():
    flat = solve(MOONS.replace(penalty=penalties.Norm(), lam=100))
    assert "boundary" not in drawn(plot.decision_boundary(flat))


@pytest.mark.parametrize("loss", [losses.EpsilonInsensitive(0.3), losses.NuInsensitive(0.4)])
def test_the_tube_has_the_model_s_width(loss):
    solution = solve(CURVE.replace(loss=loss))
    width = solution.offsets[0] if len(solution.offsets) else 0.3
    x, y = drawn(plot.regression(solution))[f"tube, ±{width:.3g}"].get_paths()[0].vertices.T
    np.testing.assert_allclose(np.abs(y - solution.predict(x[:, None])), width)


def test_quantiles_are_named():
    models = {tau: solve(CURVE.replace(loss=losses.Pinball(tau))) for tau in (0.1, 0.9)}
    curves = drawn(plot.regression(models.values()))
    for tau, model in models.items():
        x, y = curves[f"quantile {tau}"].get_data()
        np.testing.assert_allclose(y, model.predict(x[:, None]))


def test_surrogate_losses():
    own = losses.from_function(lambda p, y: np.abs(y - p))
    curves = drawn(plot.surrogate_losses([losses.Logistic(), losses.HardMargin(), own]))
    margins, values = curves["Logistic()"].get_data()
    np.testing.assert_allclose(values, np.log(1 + np.exp(-margins)))
    np.testing.assert_allclose(curves[repr(own)].get_ydata(), np.abs(1 - margins))


def test_convergence_follows_the_history():
    solution = solve(MOONS.replace(loss=losses.Logistic()))
    curves = drawn(plot.convergence(solution))
    assert curves["primal"].get_ydata()[-1] == solution.certificate.primal_objective
    assert curves["dual"].get_xdata().tolist() == [step.time for step in solution.history]
    first = solution.history[0]
    assert curves["gap"].get_ydata()[0] == first.primal_objective - first.dual_objective


def test_a_path_s_curves_add_up_to_the_objective():
    models = tuning.path(MOONS, [1e-3, 1e-2, 1e-1])
    curves = drawn(plot.path(models[::-1]))
    name = next(name for name in curves if name.startswith("mean loss"))
    loss = curves[name].get_ydata() * float(name.split("/")[1])
    objective = loss + models.lams * np.square(curves["|f|"].get_ydata())
    np.testing.assert_allclose(objective, models.table["objective"], rtol=5e-3)
    lines = plot.path(models, show="coefficients").lines
    assert sorted(line.get_ydata()[0] for line in lines) == sorted(models[0].coef)


def test_heat_map_lays_out_any_two_parameters():
    gaussians = [kernels.Gaussian(gamma) for gamma in (0.01, 1)]
    result = search({"fit_intercept": [False, True], "C": [0.1, 1, 10], "kernel": gaussians})
    scores = result.scores[int(result.best_params["fit_intercept"])]
    ax = plot.heat_map(result, x="C", y="kernel")
    np.testing.assert_array_equal(ax.images[0].get_array(), scores.T)
    assert ax.get_ylabel() == "gamma"
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0.01", "1"]
    column, row = ax.patches[0].get_xy()[:4].mean(axis=0).astype(int)
    assert scores.T[row, column] == result.best_score
    assert plot.heat_map(search({"C": [1, 10]})).images[0].get_array().shape == (1, 2)
    with pytest.raises(ValueError, match="x must be one of"):
        plot.heat_map(result, x="gamma")


def test_gram_is_sorted_and_a_spectrum_shows_negative_eigenvalues():
    ordered = np.vstack([X[Y == 0], X[Y == 1]])
    image = plot.gram(MOONS.kernel, X, Y).images[0].get_array()
    np.testing.assert_allclose(image, MOONS.kernel(ordered))
    curves = drawn(plot.spectrum(kernels.Precomputed(), [[1, 2], [2, 1]]))
    assert curves["eigenvalues"].get_ydata() == pytest.approx([3])
    assert curves["negative eigenvalues, by size"].get_ydata() == pytest.approx([1])


def test_structural_risk_leaves_out_bounds_that_do_not_apply():
    ranking = capacity.structural_risk(tuning.path(MOONS, [0.1, 0.01, 1e-7]))
    bound = drawn(plot.structural_risk(ranking))["bound"].get_ydata()
    np.testing.assert_array_equal(bound, [*ranking.bound[:2], np.nan])


@pytest.mark.parametrize(
    ("function", "problem", "words"),
    [
        (plot.decision_boundary, CURVE, "exactly 2 features"),
        (plot.decision_boundary, MOONS.replace(loss=losses.Squared()), "plot.regression"),
        (plot.decision_boundary, MOONS.replace(covariates=X[:, 0]), "covariates"),
        (plot.decision_boundary, MOONS.replace(X=X @ X.T, kernel=kernels.Precomputed()), "gram"),
        (plot.regression, MOONS, "exactly 1 feature"),
        (plot.regression, MOONS.replace(X=X[:, :1]), "plot.decision_boundary"),
        (plot.heat_map, MOONS, "must be a Tuning"),
        (plot.path, MOONS, "tuning.path"),
    ],
)
def test_what_cannot_be_drawn_is_refused_before_a_figure_opens(function, problem, words):
    with pytest.raises(ValueError, match=words):
        function(solve(problem))
    assert not plt.get_fignums()


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        plot.surrogate_losses()


def falling(f, X, y):
    return [f.derivative(X[:9] + 0.1, 0) <= -0.1]


@pytest.mark.parametrize(
    ("figure", "problem"), [(plot.decision_boundary, MOONS), (plot.regression, CURVE)]
)
def test_the_inputs_of_constraints_are_not_drawn_as_rows(figure, problem):
    loss = problem.loss if problem is MOONS else losses.EpsilonInsensitive(0.3)
    solution = solve(problem.replace(loss=loss, constraints=falling))
    assert solution.support.max() >= 60
    rings = drawn(figure(solution))["support vector"].get_offsets()
    assert rings.tolist() == X[solution.coef[:60] != 0].tolist()


def test_a_path_under_constraints_shows_the_loss_alone():
    (solution,) = solutions = tuning.path(MOONS.replace(constraints=falling), [0.01])
    loss = np.maximum(1 - (2 * Y - 1) * solution.decision_function(X), 0).mean()
    lines = drawn(plot.path(solutions))
    assert f"mean loss / {loss:.3g}" in lines
    assert lines["|f|"].get_ydata() == pytest.approx([solution["f"].norm()])
    assert lines["support vectors / n"].get_ydata() == [np.mean(solution.coef[:60] != 0)]


def test_of_a_minimize_only_the_convergence_is_drawn():
    f = Function(kernels.Gaussian(1))
    solution = solve(Minimize(losses.Hinge()(f(X), Y).mean() + f.norm() ** 2))
    assert "gap" in drawn(plot.convergence(solution))
    for refusing in (plot.decision_boundary, capacity.report, capacity.margin, capacity.vc_bound):
        with pytest.raises(KerneloptError, match="that of a Minimize"):
            refusing(solution)
    for refusing in (plot.regression, plot.path, capacity.structural_risk):
        with pytest.raises(KerneloptError, match="that of a Minimize"):
            refusing([solution])
