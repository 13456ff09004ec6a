"""The gradient of the validation loss equals finite differences of whole refits."""

from dataclasses import dataclass

import numpy as np
import pytest

from kernelopt import Problem, kernels, losses, penalties
from kernelopt.batch import Pool
from kernelopt.tuning.coordinates import Coordinates
from kernelopt.tuning.gradients import ValidationLoss
from kernelopt.tuning.scoring import folds_of

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 2))
Y = np.sin(2 * X[:, 0]) + 0.3 * RANDOM.normal(size=40)
COUNTS = RANDOM.poisson(np.exp(Y))
EXTRAS = {"sample_weight": RANDOM.integers(0, 4, 40), "covariates": RANDOM.normal(size=(40, 2))}
SURVIVAL = np.c_[1 + COUNTS, np.arange(40) % 4 > 0]
GAUSSIAN = kernels.Gaussian(0.7)
SCALED = kernels.LengthScales(GAUSSIAN, [0.8, 1.5])
WIDTH = ["C", "kernel__gamma"]


@dataclass(frozen=True)
class Cauchy(kernels.Kernel):
    widths: np.ndarray

    def block(self, X, Z):
        return 1 / (1 + (((X[:, None] - Z) / self.widths) ** 2).sum(axis=2))


@dataclass(frozen=True)
class PseudoHuber(losses.Loss):
    delta: float

    def value(self, p, y):
        return np.hypot(self.delta, p - y)


@dataclass(frozen=True)
class Tube(losses.Loss):
    width: float

    def value(self, p, y):
        return np.maximum(np.abs(p - y) - self.width, 0)


@dataclass(frozen=True)
class Serial(losses.JointLoss):
    """Squared errors, and their differences from row to row."""

    strength: float

    def value(self, p, y):
        return np.sum((p - y) ** 2) + self.strength * np.sum(np.diff(p - y) ** 2)

    def gradient(self, p, y):
        return 2 * (p - y) - 2 * self.strength * np.diff(np.diff(p - y), prepend=0, append=0)


def case(name, parameters, y=Y, scoring=None, **changes):
    arguments = {"X": X, "y": y, "kernel": GAUSSIAN, "loss": losses.Squared(), "C": 2.0} | changes
    return pytest.param(arguments, parameters, scoring, id=name)


CASES = [
    case("squared", ["C", "kernel__scales"], kernel=SCALED),
    case("weights and covariates", ["lam", "kernel__gamma"], C=None, lam=0.01, **EXTRAS),
    case("far from zero", WIDTH, Y + 1e3, penalty=3 * penalties.SquaredNorm()),
    case("logistic", WIDTH, Y > 0, loss=losses.Logistic(), fit_intercept=False),
    case("poisson", WIDTH, COUNTS, loss=losses.Poisson()),
    case("hinge", ["C", "kernel__scales"], Y > 0, loss=losses.Hinge(), kernel=SCALED),
    case("hard margin", WIDTH[1:], Y > 0, losses.Hinge(), loss=losses.HardMargin(), C=None),
    case("nu-SVC", [WIDTH[1], "loss__nu"], Y > 0, losses.Logistic(), loss=losses.NuHinge(0.53)),
    case("nu-SVR", [*WIDTH, "loss__nu"], loss=losses.NuInsensitive(0.43)),
    case("tube", [*WIDTH, "loss__epsilon"], loss=losses.EpsilonInsensitive(0.2), **EXTRAS),
    case("huber", [*WIDTH, "loss__delta"], scoring=losses.Squared(), loss=losses.Huber(0.3)),
    case("pinball", ["C", "loss__tau"], loss=losses.Pinball(0.33)),
    case("own smooth loss", ["C", "loss__delta"], loss=PseudoHuber(0.5)),
    case("own kinked loss", ["C", "loss__width"], loss=Tube(0.2)),
    case("cox", ["C", "kernel__scales"], SURVIVAL, loss=losses.Cox(), kernel=SCALED),
    case("cox with covariates", WIDTH, SURVIVAL, loss=losses.Cox(), **EXTRAS),
    case("own joint loss", [*WIDTH, "loss__strength"], scoring=Serial(1.0), loss=Serial(0.5)),
    case("sum of losses", ["loss__terms__1__0"], loss=losses.Squared() + losses.Absolute()),
    case("matern 3/2", ["kernel__kernel__length_scale"], kernel=2 * kernels.Matern(1.0, 1.5)),
    case("matern 5/2", ["kernel__length_scale"], kernel=kernels.Matern(1.0, 2.5)),
    case("rational", ["kernel__length_scale", "kernel__alpha"], kernel=kernels.RationalQuadratic()),
    case("periodic", ["kernel__period"], kernel=kernels.Periodic(period=3.0)),
    case("own kernel", ["kernel__widths"], kernel=Cauchy(np.array([0.8, 1.5]))),
    case(
        "features", ["C", "kernel__scales"], kernel=kernels.LengthScales(kernels.Linear(), [3, 9])
    ),
    case("fourier", ["kernel__kernel__gamma"], kernel=kernels.RandomFourier(GAUSSIAN, 10)),
    case("nystroem", ["C"], kernel=kernels.Nystroem(GAUSSIAN, 8)),
    case(
        "sum and product",
        ["kernel__parts__0__weight", "kernel__parts__1__parts__0__period"],
        kernel=0.5 * GAUSSIAN + kernels.Periodic(period=3.0) * kernels.Matern(2.0),
    ),
    case(
        "precomputed distances",
        ["C", "kernel__sigma"],
        X=((X[:, None] - X) ** 2).sum(axis=2),
        kernel=kernels.Dissimilarity("precomputed"),
    ),
]


@pytest.mark.parametrize(("arguments", "parameters", "scoring"), CASES)
def test_gradient_equals_finite_differences(arguments, parameters, scoring):
    problem = Problem(**arguments)
    coordinates = Coordinates(problem, parameters, None)
    x, step = np.zeros(len(coordinates.names)), 1e-3
    with Pool(n_jobs=1) as pool:
        folds = folds_of(problem, 2, None)
        loss = ValidationLoss(problem, coordinates, folds, scoring or problem.loss, 1e-11, pool)
        found = loss(x).gradient
        expected = [(loss(h).loss - loss(-h).loss) / (2 * step) for h in step * np.eye(len(x))]
    assert np.abs(expected).min() > 1e-5
    np.testing.assert_allclose(found, expected, rtol=2e-3)
