"""Figures and capacity reports of estimators, presets and pipelines."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from sklearn import svm as theirs
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelopt import KerneloptError, Problem, capacity, kernels, losses, plot, solve, svm
from kernelopt.estimators import KernelClassifier, KernelRegressor, NoveltyDetector

X, CODES = make_blobs(45, random_state=0)
THREE, TWO = np.array(["$a$", "_b", "c"])[CODES], CODES > 0
GAUSSIAN, COLUMN = kernels.Gaussian(0.3), X[:, :1]


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(ax):
    return {artist.get_label(): artist for artist in (*ax.lines, *ax.collections)}


def contours(ax):
    found = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    return [pair for each in found for pair in zip(each.levels, each.get_paths(), strict=True)]


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (KernelClassifier(loss=losses.NuHinge(0.3)), ()),
        (svm.SVC(), (X, TWO)),
        (make_pipeline(StandardScaler(), svm.SVC()), (X, TWO)),
        (NoveltyDetector(), ()),
    ],
)
def test_the_lines_lie_on_the_estimators_levels_and_its_support_is_ringed(model, data):
    ax = plot.decision_boundary(model.fit(X, TWO), *data, resolution=80)
    is_novelty, last = (
        isinstance(model, NoveltyDetector),
        model[-1] if hasattr(model, "steps") else model,
    )
    assert sorted(level for level, _ in contours(ax)) == ([0] if is_novelty else [-1, 0, 1])
    for level, path in contours(ax):
        np.testing.assert_allclose(model.decision_function(path.vertices), level, atol=0.02)
    support = last.support_ if data else model.solutions_[0].support
    assert drawn(ax)["support vector"].get_offsets().tolist() == X[np.sort(support)].tolist()


def test_several_classes_have_regions_and_a_legend_that_covers_nothing():
    frame = pd.DataFrame(X, columns=["in $", "out $"])
    model = KernelClassifier().fit(frame, THREE)
    ax = plot.decision_boundary(model, resolution=60)
    ax.set_title("A title")
    ax.figure.canvas.draw()
    regions = [each for each in ax.collections if isinstance(each, ContourSet) and each.filled]
    for label, region in zip(model.classes_, regions, strict=True):
        inside = region.get_paths()[0].contains_points(X)
        assert np.mean(inside == (model.predict(frame) == label)) > 0.95
    texts = [text.get_text() for text in ax.get_legend().get_texts()]
    assert texts == [r"\$a\$", "_b", "c", "support vector", "boundary"]
    top = max(region.get_paths()[0].vertices[:, 1].max() for region in regions)
    assert ax.get_legend().get_window_extent().y0 >= ax.transData.transform((0, top))[1]


def test_other_rows_are_drawn_without_rings():
    ax = plot.decision_boundary(svm.SVC().fit(X, TWO), X[::-1], TWO[::-1], resolution=9)
    assert "support vector" not in drawn(ax)


def test_regressors_have_their_tubes_and_a_curve_for_each_output():
    preset = make_pipeline(StandardScaler(), svm.SVR(epsilon=0.5)).fit(COLUMN, X[:, 1])
    x, y = drawn(plot.regression(preset, COLUMN, X[:, 1]))["tube, ±0.5"].get_paths()[0].vertices.T
    np.testing.assert_allclose(np.abs(y - preset.predict(x[:, None])), 0.5)
    model = KernelRegressor().fit(COLUMN, X)
    x, y = drawn(plot.regression(model))["fit, output 1"].get_data()
    np.testing.assert_allclose(y, model.predict(x[:, None])[:, 1])


def test_the_other_figures_take_estimators_of_one_problem():
    models = [KernelClassifier(kernel=GAUSSIAN, C=C).fit(X, TWO) for C in (1, 10)]
    assert "|f|" in drawn(plot.path(models).figure.axes[1])
    assert "primal" in drawn(plot.convergence(models[0]))
    assert capacity.structural_risk(models).labels == ("C=1", "C=10")


def test_a_report_is_that_of_the_same_problem():
    wanted = capacity.report(solve(Problem(X, TWO, kernel=GAUSSIAN, loss=losses.Hinge(), C=1)))
    preset = make_pipeline("passthrough", svm.SVC(gamma=0.3, tol=1e-6)).fit(X, TWO)
    for given in ([KernelClassifier(kernel=GAUSSIAN).fit(X, TWO)], [preset, X, TWO]):
        found = capacity.report(*given)
        assert (found.support, found.vc_dimension) == (wanted.support, wanted.vc_dimension)
        assert found.margin == pytest.approx(wanted.margin, 1e-3)


def test_several_problems_have_a_report_each():
    reports = capacity.report(svm.SVC(gamma=0.3, tol=1e-6).fit(X, THREE), X, THREE)
    assert list(reports) == [("$a$", "_b"), ("$a$", "c"), ("_b", "c")]
    pair = Problem(X[TWO], THREE[TWO], kernel=GAUSSIAN, loss=losses.Hinge(), C=1)
    assert reports["_b", "c"].margin == pytest.approx(capacity.margin(solve(pair)), 1e-3)
    assert "('_b', 'c')" in repr(reports)
    assert list(capacity.report(svm.KernelRidge().fit(X, X), X, X)) == [0, 1]


@pytest.mark.parametrize(
    ("function", "model", "data", "words"),
    [
        (plot.decision_boundary, svm.SVC(), (), r"\(model, X, y\)"),
        (capacity.report, svm.SVC(), (), r"\(model, X, y\)"),
        (capacity.report, svm.SVC(), (X, THREE[::-1]), "not the data"),
        (capacity.report, theirs.SVC(), (), "kernelopt.svm"),
        (capacity.margin, KernelClassifier(), (), "one of its `solutions_`"),
        (plot.decision_boundary, svm.SVC(), (X,), "targets too"),
        (plot.decision_boundary, svm.SVC(), (X, CODES), "the classes are"),
        (plot.regression, KernelClassifier(), (), "exactly 1 feature"),
    ],
)
def test_what_cannot_be_shown_is_refused(function, model, data, words):
    with pytest.raises(KerneloptError, match=words):
        function(model.fit(X, THREE), *data)
    assert not plt.get_fignums()
