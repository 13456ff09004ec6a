"""Seeded extreme problems. Each part is drawn as a pair: kernelopt's, and the oracle's."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from proof import formulas
from proof.formulas import ONE, Elastic, NuModel, Radial, exact, fdot, fsum, mpf
from proof.oracle import Oracle, Point
from scipy import sparse

from kernelopt import Problem, kernels, losses, penalties

#: The shares of problems with hundreds or thousands of rows, and with nothing extreme in them.
_LARGE, _TAME = 0.02, 0.2


@dataclass(frozen=True)
class Quartic(losses.Loss):
    def value(self, p, y):
        return (p - y) ** 4 / 4


def _custom_losses(constant):
    """For each name, the loss and its formula."""
    function, expression = losses.from_function, losses.from_cvxpy
    return {
        "function hinge": (
            function(lambda p, y: np.maximum(1 - y * p, 0), task="classification"),
            formulas.hinge(),
        ),
        "function constant": (
            function(lambda p, y: (p - y) ** 2 + constant),
            formulas.combination([(ONE, formulas.squared())], mpf(constant)),
        ),
        "function domain": (function(lambda p, y: p - y * np.log(p)), formulas.identity_poisson()),
        "cvxpy logistic": (
            expression(lambda p, y: cp.logistic(-cp.multiply(y, p)), task="classification"),
            formulas.logistic(),
        ),
        "cvxpy square": (expression(lambda p, y: (y - p) ** 2.0), formulas.squared()),
        "cvxpy absolute": (expression(lambda p, y: cp.abs(y - p)), formulas.absolute()),
        "cvxpy linex": (expression(lambda p, y: cp.exp(y - p) - (y - p) - 1), formulas.linex()),
        "subclass": (Quartic(), formulas.quartic()),
    }


# Each built-in loss's formula, and what its parameter is if it has one.
MARGIN_LOSSES = {
    "Hinge": (formulas.hinge, None),
    "SquaredHinge": (formulas.squared_hinge, None),
    "SmoothedHinge": (formulas.smoothed_hinge, "width"),
    "Logistic": (formulas.logistic, None),
    "Exponential": (formulas.exponential, None),
    "DWD": (formulas.dwd, "order"),
}
RESIDUAL_LOSSES = {
    "Squared": (formulas.squared, None),
    "Absolute": (formulas.absolute, None),
    "EpsilonInsensitive": (formulas.epsilon_insensitive, "length"),
    "SquaredEpsilonInsensitive": (formulas.squared_epsilon_insensitive, "length"),
    "Huber": (formulas.huber, "length"),
    "Pinball": (formulas.pinball, "share"),
    "Expectile": (formulas.expectile, "share"),
    "LogCosh": (formulas.log_cosh, None),
}
_PLAIN_LOSSES = MARGIN_LOSSES | RESIDUAL_LOSSES | {"Poisson": (formulas.poisson, None)}
NU_MODELS = ["NuHinge", "NuInsensitive", "OneClass", "EnclosingBall", "smallest ball"]
LOSSES = [*_PLAIN_LOSSES, *NU_MODELS, "HardMargin", "loss sum", "custom loss"]
PENALTIES = ["SquaredNorm", "Norm", "Power", "NormBall", "L1", "ElasticNet"]
PENALTIES += ["penalty sum", "custom penalty"]
STATIONARY = ["Gaussian", "Laplace", "Laplace l1", "Matern", "RationalQuadratic"]
LEAVES = [*STATIONARY, "Linear", "Polynomial", "Matern of any nu", "Periodic"]
LEAVES += ["ChiSquared", "Intersection"]
COMBINED = ["Sum", "Product", "Scaled", "Constant", "kernel power", "Exp", "Normalized"]
COMBINED += ["Columns", "LengthScales"]
WHOLE = ["Nystroem", "RandomFourier", "Precomputed", "Sigmoid", "indefinite Polynomial"]


class Case:
    """The problem of a seed.

    A large problem repeats each row of a small one many times over, in order. Its rounding errors
    then all lean one way, and the oracle needs the distinct rows only.

    Attributes:
        tags: The names of its parts and of what is extreme in it.
        arguments: What `Problem` is given.
        repeats: How many times each row stands there.
    """

    def __init__(self, seed):
        self.seed, self.tags, self._random = seed, set(), np.random.default_rng([seed, 0])
        self._tame, large = self._chance(_TAME), self._chance(_LARGE, "large")
        self._size, self._width = self._random.integers(4, 17), self._random.integers(1, 4)
        self.repeats = int(self._power(1.5, 2.3)) if large else 1
        self.tol = self._pick([1e-2, 1e-4, 1e-6, 1e-6, 1e-6, 1e-9, 1e-12])
        self._plain = self._random.normal(size=(self._size, self._width))
        if large or self._chance(0.2, "sorted"):
            self._plain = self._plain[np.argsort(self._plain[:, 0])]
        self._target_scale = self._extreme(0.3, -12, 12)
        loss, self._loss = self._draw_loss()
        penalty, self._penalty = self._draw_penalty()
        self._X = self._draw_inputs()
        kernel, self._gram = self._draw_kernel()
        self._y, self._weights = self._draw_targets(loss.task), self._draw_weights()
        self._covariates = self._draw_covariates(loss.task)
        self._intercept = self._chance(0.75) and loss.task != "novelty"
        X = self._repeat(self._X)
        if "Precomputed" not in self.tags and self._chance(0.15, "sparse"):
            X = sparse.csr_array(X)
        self.arguments = {
            "X": X,
            "y": None if loss.task == "novelty" else self._repeat(self._y),
            "kernel": kernel,
            "loss": loss,
            "penalty": penalty,
            "sample_weight": self._repeat(self._weights) if "weights" in self.tags else None,
            "covariates": self._repeat(self._covariates) if "covariates" in self.tags else None,
            "fit_intercept": self._intercept,
        }
        C = self._power(-8, 12) if self._chance(0.6) and not self._tame else self._power(-2, 3)
        self.arguments |= {"C": C} if self._chance(0.7) else {"lam": 0.5 / C / self._size}

    def problem(self):
        return Problem(**self.arguments)

    def oracle(self, assumptions=()):
        """Where a certificate says so, Nystroem features start from the float64 kernel values."""
        self._rounded = any("features are as float64 computes" in each for each in assumptions)
        weights = exact(self._weights)
        if "C" in self.arguments:
            lam = 1 / (2 * mpf(self.arguments["C"]) * self.repeats * fsum(weights))
        else:
            lam = mpf(self.arguments["lam"])
        data = self._gram(), exact(self._y), weights, exact(self._covariates)
        return Oracle(*data, self._intercept, self._loss, self._penalty, lam)

    def exact_point(self, coef, intercept, offsets):
        """A model as the oracle sees it, with the coefficients of a row's repeats added up."""
        merged = [fsum(row) for row in np.reshape(coef, (-1, self.repeats)).tolist()]
        return Point(merged, mpf(float(intercept)), exact(np.asarray(offsets)))

    def spread(self, values):
        """The oracle's value for each distinct row, shared among its repeats."""
        return self._repeat(np.array([float(value / self.repeats) for value in values]))

    def __repr__(self):
        shown = ("kernel", "loss", "penalty", "C", "lam", "fit_intercept")
        parts = [f"{name}={self.arguments[name]!r}" for name in shown if name in self.arguments]
        rows = self._size * self.repeats
        return f"{rows} rows, {', '.join(parts)}, tol={self.tol}; {', '.join(sorted(self.tags))}"

    def _repeat(self, rows):
        return np.repeat(rows, self.repeats, axis=0)

    def _chance(self, share, tag=None):
        happens = bool(self._random.random() < share)
        if happens and tag:
            self.tags.add(tag)
        return happens

    def _pick(self, options):
        return options[self._random.integers(len(options))]

    def _name(self, options):
        name = self._pick(options)
        self.tags.add(name)
        return name

    def _power(self, low, high):
        return float(10 ** self._random.uniform(low, high))

    def _extreme(self, share, low, high, tag=None, usual=1.0):
        return self._power(low, high) if not self._tame and self._chance(share, tag) else usual

    def _share(self):
        return self._pick([0.5, 0.25, float(self._random.uniform(0.02, 0.98)), self._power(-4, -1)])

    def _plain_loss(self, name):
        formula, parameter = _PLAIN_LOSSES[name]
        if parameter is None:
            return getattr(losses, name)(), formula()
        value = {
            "width": self._power(-4, 1),
            "order": self._pick([1.0, 2.0, 0.5, 3.3]),
            "length": self._power(-3, 0.5) * self._target_scale,
            "share": self._share(),
        }[parameter]
        return getattr(losses, name)(value), formula(mpf(value))

    def _draw_loss(self):
        name = self._name([*LOSSES, "Hinge", "Hinge", "NuHinge", "HardMargin", "custom loss"])
        if name == "HardMargin":
            return losses.HardMargin(), formulas.hard_margin()
        if name == "smallest ball":
            return losses.EnclosingBall(), NuModel("EnclosingBall", None)
        if name in NU_MODELS:
            nu = self._share() * (0.6 if name == "NuHinge" else 1)
            return getattr(losses, name)(nu), NuModel(name, mpf(nu))
        if name == "custom loss":
            custom = _custom_losses(self._power(-3, 15))
            return custom[self._name(list(custom))]
        names = [name]
        if name == "loss sum":
            family = list(self._pick([MARGIN_LOSSES, RESIDUAL_LOSSES]))
            names = [str(each) for each in self._random.choice(family, 2, replace=False)]
        elif not self._chance(0.2, "loss multiple"):
            return self._plain_loss(name)
        terms = [(self._power(-3, 3), *self._plain_loss(each)) for each in names]
        constant = self._pick([0.0, 1.0, -1.0]) * self._power(-3, 15)
        loss = sum(weight * part for weight, part, _ in terms) + constant
        pairs = [(mpf(weight), formula) for weight, _, formula in terms]
        return loss, formulas.combination(pairs, mpf(constant))

    def _draw_penalty(self):
        if self.tags & {*NU_MODELS} - {"NuInsensitive"} or self._chance(0.4):
            names = ["SquaredNorm"]
        elif "large" in self.tags:  # repeats leave a problem unchanged under these only
            names = [name for name in PENALTIES if name not in ("L1", "ElasticNet")]
        else:
            names = PENALTIES[1:]
        name, c, radius = self._name(names), self._power(-3, 3), self._power(-3, 4)
        if name == "Power":
            p = self._pick([1.1, 1.5, 3.0, 4.0, 2.7])
            return penalties.Power(p), Radial(((ONE, mpf(p)),))
        if name == "ElasticNet":
            ratio = self._pick([0.0, self._share(), 1 - self._share()])
            return penalties.ElasticNet(ratio), Elastic(mpf(ratio))
        if name == "penalty sum":
            constant, square = self._power(-3, 15), c * penalties.SquaredNorm()
            return self._pick(
                [
                    (penalties.Norm() + square, Radial(((ONE, 1), (mpf(c), 2)))),
                    (square + constant, Radial(((mpf(c), 2),), constant=mpf(constant))),
                    (square + penalties.NormBall(radius), Radial(((mpf(c), 2),), mpf(radius))),
                ]
            )
        return {
            "SquaredNorm": (penalties.SquaredNorm(), Radial()),
            "Norm": (penalties.Norm(), Radial(((ONE, 1),))),
            "NormBall": (penalties.NormBall(radius), Radial((), mpf(radius))),
            "L1": (penalties.L1(), Elastic(ONE)),
            "custom penalty": (
                penalties.from_cvxpy(lambda r: r**3 + c * r),
                Radial(((ONE, 3), (mpf(c), 1))),
            ),
        }[name]

    def _draw_inputs(self):
        X, random = self._plain.copy(), self._random
        if self._chance(0.15, "grid"):
            X = np.round(2 * X) / 2
        if self._chance(0.25, "near-duplicates"):
            for i, j in random.integers(self._size, size=(random.integers(1, 4), 2)):
                X[i] = X[j] + self._pick([0, 1, 1]) * self._power(-16, -3) * random.normal()
        X[random.integers(self._size)] *= self._extreme(0.15, 1, 9, "outlier")
        X[:, -1] *= self._extreme(0.1, -9, 9, "uneven columns")
        self._scale = self._extreme(0.35, -12, 12, "input scale")
        offset = self._extreme(0.3, 0, 12, "input offset", usual=0.0)
        offset = min(offset * self._scale, 1e12) * self._pick([1, np.eye(self._width)[-1]])
        return self._scale * X + offset

    def _draw_leaf(self, names=(*LEAVES, "Linear", "Linear", "Gaussian", "Gaussian")):
        name = self._name(names)
        length = self._scale * self._power(-0.5, 0.7) * self._extreme(0.3, -2, 7, "kernel width")
        if name in ("ChiSquared", "Intersection"):
            self._X = np.abs(self._X)
        if name == "Linear":
            return kernels.Linear(), fdot
        if name == "Intersection":
            return kernels.Intersection(), formulas.intersection
        if name == "Polynomial":
            degree, coef0 = self._pick([1, 2, 3, 5]), self._pick([0.0, 1.0, self._power(-3, 3)])
            formula = formulas.polynomial(degree, mpf(length**-2), mpf(coef0))
            return kernels.Polynomial(degree, length**-2, coef0), formula
        if name == "Laplace l1":
            return kernels.Laplace(1 / length, metric="l1"), formulas.laplace_l1(mpf(1 / length))
        steepest = 1.2 if "RandomFourier" in self.tags else 6  # it takes alpha up to 16
        make, formula, *parameters = {
            "Gaussian": (kernels.Gaussian, formulas.gaussian, length**-2),
            "Laplace": (kernels.Laplace, formulas.laplace, 1 / length),
            "ChiSquared": (kernels.ChiSquared, formulas.chi_squared, 1 / length),
            "Matern": (kernels.Matern, formulas.matern, length, self._pick([0.5, 1.5, 2.5])),
            "Matern of any nu": (kernels.Matern, formulas.matern, length, self._power(-1, 1.39)),
            "RationalQuadratic": (
                kernels.RationalQuadratic,
                formulas.rational_quadratic,
                length,
                self._pick([1.0, self._power(-2, 1.2), self._power(1, steepest)]),
            ),
            "Periodic": (
                kernels.Periodic,
                formulas.periodic,
                length / self._scale,
                self._scale * self._power(-1, 1),
            ),
        }[name]
        return make(*parameters), formula(*map(mpf, parameters))

    def _combine(self, kernel, k):
        name, c = self._name(COMBINED), self._power(-2, 2) * self._extreme(0.3, -10, 10)
        if name in ("Sum", "Product"):
            other, second = self._draw_leaf()
            if name == "Sum":
                return kernel + other, lambda x, z: k(x, z) + second(x, z)
            return kernel * other, lambda x, z: k(x, z) * second(x, z)
        if name == "Scaled":
            return c * kernel, lambda x, z: c * k(x, z)
        if name == "Constant":
            return kernel + c, lambda x, z: k(x, z) + c
        if name == "kernel power":
            power = self._pick([2, 3, 7])
            return kernel**power, lambda x, z: k(x, z) ** power
        if name == "Exp":
            return kernels.Exp(kernel), lambda x, z: formulas.exp(k(x, z))
        if name == "Normalized":
            return kernels.Normalized(kernel), formulas.normalized(k)
        if name == "Columns":
            columns = self._random.permutation(self._width).tolist()
            if "LengthScales" not in self.tags:  # which has a scale for every column
                columns = columns[: self._random.integers(1, self._width + 1)]
            wrapped = kernels.Columns(kernel, columns)
            return wrapped, lambda x, z: k([x[j] for j in columns], [z[j] for j in columns])
        scales = [self._power(-1, 1) for _ in range(self._width)]

        def scaled(x):
            return [a / scale for a, scale in zip(x, scales, strict=True)]

        return kernels.LengthScales(kernel, scales), lambda x, z: k(scaled(x), scaled(z))

    def _draw_kernel(self):
        """The kernel, and a function that gives its exact Gram matrix."""
        name = None
        if isinstance(self._penalty, Elastic) and self._chance(0.25):
            name = self._name(WHOLE[2:])
        elif self._chance(0.12):
            name = self._name(WHOLE[:2] if "large" in self.tags else WHOLE[:3])
        if name in WHOLE[2:]:
            kernel = self._kernel_by_values(name)
            return kernel, lambda: exact(kernel(self.arguments["X"]))
        kernel, k = self._draw_leaf(STATIONARY) if name == "RandomFourier" else self._draw_leaf()
        for _ in range(0 if name == "RandomFourier" else self._pick([0, 0, 0, 0, 1, 1, 2])):
            kernel, k = self._combine(kernel, k)
        if name is None:
            return kernel, lambda: formulas.gram(k, exact(self._X))
        kernel = getattr(kernels, name)(kernel, int(self._random.integers(2, 13)), seed=self.seed)

        def gram():
            fitted = kernel.fit(kernel.prepare(self.arguments["X"]))
            if name == "Nystroem" and self._rounded:
                rows = self.arguments["X"][:: self.repeats]
                values, basis = exact(fitted.kernel(rows, fitted.anchors)), exact(fitted.basis.T)
                return formulas.gram(fdot, [[fdot(row, b) for b in basis] for row in values])
            if name == "Nystroem":
                anchors = exact(sparse.csr_array(fitted.anchors).toarray())
                features = formulas.nystroem_features(k, anchors, exact(fitted.basis))
            else:
                features = formulas.fourier_features(exact(fitted.frequencies))
            return formulas.gram(fdot, [features(x) for x in exact(self._X)])

        return kernel, gram

    def _kernel_by_values(self, name):
        gamma = self._power(-1, 0.5) / self._scale**2
        if name == "Sigmoid":
            return kernels.Sigmoid(gamma, float(self._random.normal()))
        if name == "indefinite Polynomial":
            return kernels.Polynomial(3, gamma, -self._power(-2, 1))
        factor = self._random.normal(size=(self._size, self._size + 3))
        if not isinstance(self._penalty, Elastic):
            factor = factor @ factor.T + np.eye(self._size)
        sizes = self._extreme(0.3, 0, 3) ** self._random.normal(size=self._size)
        half = self._scale * np.outer(sizes, sizes) * factor[:, : self._size]
        self._X = half + half.T
        return kernels.Precomputed()

    def _draw_targets(self, task):
        noise = self._pick([0, 0.1, 0.5, 2]) * self._random.normal(size=self._size)
        if task == "classification":
            score = self._plain[:, 0] + noise * ("HardMargin" not in self.tags or self._chance(0.3))
            y = np.where(score > np.quantile(score, self._pick([0.5, 0.5, 0.3, 0.8])), 1.0, -1.0)
            return np.sort(y) if "large" in self.tags else y
        y = np.sin(2 * self._plain[:, 0]) + noise
        if self._chance(0.03, "constant targets"):
            y = np.full(self._size, y[0])
        if "Poisson" in self.tags:
            means = np.exp(np.clip(y, -3, 3)) * self._extreme(0.5, -1, 12, "large counts", usual=3)
            return self._random.poisson(means).astype(float)
        y[self._random.integers(self._size)] *= self._extreme(0.15, 1, 9, "target outlier")
        offset = self._extreme(0.3, 0, 12, "target offset", usual=0.0) * self._pick([1, -1])
        y = self._target_scale * y + np.clip(offset * self._target_scale, -1e12, 1e12)
        return np.abs(y) + self._target_scale if "function domain" in self.tags else y

    def _draw_weights(self):
        if not self._chance(0.4, "weights"):
            return np.ones(self._size)
        range_ = self._extreme(0.4, 1, 12, "uneven weights", usual=3.0)
        weights = range_ ** -self._random.random(self._size) * self._extreme(0.3, -12, 12)
        if self._chance(0.4, "zero weights"):
            weights[self._random.integers(self._size, size=self._size // 4)] = 0
        return weights

    def _draw_covariates(self, task):
        if not self._chance(0.03 if task == "novelty" else 0.25, "covariates"):
            return np.zeros((self._size, 0))
        columns = self._random.normal(size=(self._size, self._pick([1, 1, 2])))
        if self._size % 4 == 0:  # indicators of pairs of rows, whose labels often agree
            return np.eye(self._size // 2)[np.arange(self._size) // 2][:, 1:]
        scale = self._extreme(0.4, -12, 12)
        offset = self._extreme(0.4, 0, 10, "covariate offset", usual=0.0)
        return scale * columns + min(scale * offset, 1e12)
