import numpy as np
import pytest

from kernelopt import Problem, kernels, losses, solve
from kernelopt.estimators import KernelRegressor, NoveltyDetector

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(size=(120, 2)), RANDOM.normal(size=(30, 2))
Y = np.column_stack([np.sin(X[:, 0]), X[:, 0] * X[:, 1], X[:, 1]]) + RANDOM.normal(0, 0.1, (120, 3))
KERNEL = kernels.Gaussian(0.5)
LOSSES = [losses.Squared(), losses.Huber(0.2), losses.EpsilonInsensitive(0.1)]


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_outputs_together_equal_outputs_alone(loss):
    weights = np.arange(len(X)) % 3
    model = KernelRegressor(kernel=KERNEL, loss=loss, C=5, tol=1e-10).fit(X, Y, weights)
    for y, found in zip(Y.T, model.predict(NEW).T, strict=True):
        alone = solve(
            Problem(X, y, kernel=KERNEL, loss=loss, C=5, sample_weight=weights), tol=1e-10
        )
        np.testing.assert_allclose(found, alone.predict(NEW), atol=1e-3)
    assert [each.certified for each in model.certificates_] == [True] * 3


def test_squared_outputs_share_a_factorisation():
    assert {each.backend for each in KernelRegressor().fit(X, Y).solutions_} == {"cholesky"}


@pytest.mark.parametrize("loss", [*LOSSES, losses.Pinball(0.5)], ids=str)
def test_targets_offset_by_1000(loss):
    model = KernelRegressor(loss=loss, C=10)
    plain = model.fit(X, Y[:, 0]).predict(NEW)
    assert model.fit(X, Y[:, 0] + 1000).score(X, Y[:, 0] + 1000) > 0.95
    np.testing.assert_allclose(model.predict(NEW) - 1000, plain, atol=5e-3)


def test_predictions_have_the_shape_and_scale_of_y():
    assert KernelRegressor().fit(X, Y[:, :1]).predict(NEW).shape == (30, 1)
    counts = np.random.default_rng(1).poisson(20 * np.exp(Y[:, 0]))
    model = KernelRegressor(loss=losses.Poisson()).fit(X, counts)
    assert model.predict(X).mean() == pytest.approx(counts.mean(), rel=1e-3)


@pytest.mark.parametrize("loss", [losses.OneClass(0.2), losses.EnclosingBall(0.2)], ids=str)
def test_at_most_a_share_nu_of_the_training_rows_are_outliers(loss):
    model = NoveltyDetector(kernel=KERNEL, loss=loss).fit(X)
    assert 0.1 < np.mean(model.predict(X) == -1) <= 0.2
    np.testing.assert_array_equal(model.predict(NEW), model.solutions_[0].predict(NEW))
    assert model.predict([[9.0, 9.0]]) == -1
