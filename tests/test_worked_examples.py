"""Each worked example runs, and shows what the manual says that it shows."""

import runpy

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kernelopt import capacity

pytestmark = pytest.mark.filterwarnings("ignore:.*non-interactive")


@pytest.fixture
def run(checkout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield lambda name: runpy.run_path(str(checkout / "examples" / f"{name}.py"))
    plt.close("all")


def test_wine_cultivars_underfit_and_overfit_at_the_ends(run):
    found = run("wine_cultivars")
    training, validation, best = found["training"], found["validation"], found["best"]
    assert len(found["X"]) == len(found["X_check"]) == 89
    assert validation[best] < 0.1 < 0.3 < validation[min(validation)]
    assert validation[1000] > 2 * validation[best]
    assert training[1000] == min(training.values())


def test_red_wine_overfits_in_the_corner(run):
    found = run("red_wine")
    errors, train, X = found["errors"], found["train"], found["X"]
    assert (train.sum(), (~train).sum()) == (1067, 532)
    assert errors["corner", "training"] == 0
    assert errors["corner", "validation"] > errors["chosen", "validation"] + 0.1
    assert found["search"].best_score == pytest.approx(1 - errors["chosen", "validation"], abs=0.01)
    poor = X[~train][found["models"]["corner"].predict(X[~train]) == "poor"]
    assert cdist(poor, X[train]).min(axis=1).max() < 0.2  # copies of training rows, or nearly


def test_maximal_margin_meets_its_conditions_and_beats_ho_kashyap(run):
    found = run("maximal_margin")
    primal, dual = found["primal"], found["dual"]
    assert all(found["kkt"].values())
    np.testing.assert_allclose(primal.weight_vector(), dual.weight_vector(), rtol=1e-4)
    assert 0 < found["other_margin"] < capacity.margin(primal)
    assert np.mean(np.sign(found["network"](found["X"])) == found["y"]) > 0.9


def test_shattering(run):
    found = run("shattering")
    assert found["fours"] == 0
    assert found["failure"].labelling.tolist() == [1, -1, 1, -1]
    assert found["worst"] < 4 * 0.5 / np.sqrt(200)  # four standard errors
    assert not found["wrong"][:40].any()
    assert found["wrong"][40:].mean() == pytest.approx(0.5, abs=0.06)


def test_quantiles_hold_on_new_points(run):
    for tau, share in run("quantiles")["below"].items():
        assert share == pytest.approx(tau, abs=0.07)


def test_novelty_has_nu_between_outliers_and_support(run):
    for nu, (outside, support, alarms, caught) in run("novelty")["shares"].items():
        assert outside <= nu <= support
        assert caught > 0.8 > 2 * alarms
