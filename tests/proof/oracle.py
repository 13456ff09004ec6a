"""The exact objective of a model, in 200 digits. Nothing here comes from kernelopt."""

from typing import NamedTuple

from proof.formulas import INF, ONE, ZERO, Elastic, NuModel, fdot, fsum, mp, plus

#: Far above the oracle's own rounding, and far below any that float64 can show.
NOISE = mp.mpf(10) ** -100


class Point(NamedTuple):
    """A model. Its offsets are the nu model's own, and then the covariates' weights."""

    coef: list
    intercept: object
    offsets: list


class Value(NamedTuple):
    """An objective with the constraints left out, and the share by which one is broken."""

    relaxed: object
    violation: object

    @property
    def objective(self):
        return self.relaxed if self.violation <= NOISE else INF


class Oracle:
    """One problem, from mpmath numbers.

    Attributes:
        floor: What the objective's height is measured from, or None for a nu model.
    """

    def __init__(self, K, y, weights, covariates, intercept, loss, penalty, lam):
        self.K, self.y, self.covariates, self.has_intercept = K, y, covariates, intercept
        self.loss, self.penalty, self.lam = loss, penalty, lam
        self.w = [weight / fsum(weights) for weight in weights]
        self.used = [i for i, weight in enumerate(weights) if weight]
        self.model = loss.name if isinstance(loss, NuModel) else None
        self.hard = not self.model and loss.hard
        self.floor = None
        if self.model == "NuHinge":
            self.lam = ONE / 2
        elif self.model in ("OneClass", "EnclosingBall"):
            self.lam = (loss.nu or ONE) / 2
        elif not self.model:
            self.floor = fsum(self.w[i] * loss.floor(y[i]) for i in self.used)
            if not isinstance(penalty, Elastic):
                self.floor += lam * penalty.constant

    def predictions(self, point, fitted):
        """p for each row that has weight."""
        slopes = point.offsets[1:] if self.model else point.offsets
        return {
            i: fitted[i] + point.intercept + fdot(self.covariates[i], slopes) for i in self.used
        }

    def judge(self, point):
        fitted = [fdot(row, point.coef) for row in self.K]
        p = self.predictions(point, fitted)
        penalty, violation = self._penalty(point.coef, fitted)
        if self.model:
            loss = self._nu_loss(p, point.offsets[0])
            if self.model == "NuInsensitive" and point.offsets[0] < 0:
                violation = INF
        else:
            loss = fsum(self.w[i] * self.loss.value(p[i], self.y[i]) for i in p)
            if self.hard:
                violation = max(violation, *(1 - self.y[i] * p[i] for i in p))
        return Value(loss + self.lam * penalty, violation)

    def _penalty(self, coef, fitted):
        if isinstance(self.penalty, Elastic):
            ratio = self.penalty.ratio
            value = ratio * fsum(coef, absolute=True) + (1 - ratio) * fsum(coef, squared=True)
            stray = any(a and not w for a, w in zip(coef, self.w, strict=True))
            return value, INF if stray else ZERO
        norm = mp.sqrt(plus(fdot(coef, fitted)))
        return self.penalty.value(norm), plus(norm / self.penalty.radius - 1)

    def _nu_loss(self, p, offset):
        nu, y = self.loss.nu, self.y
        if self.model == "NuInsensitive":
            return fsum(self.w[i] * plus(abs(y[i] - p[i]) - offset) for i in p) + nu * offset
        if self.model == "NuHinge":
            excess = {i: offset - y[i] * p[i] for i in p}
        elif self.model == "OneClass":
            excess = {i: offset - p[i] for i in p}
        else:
            excess = {i: self.K[i][i] / 2 + offset - p[i] for i in p}
        if nu is None:  # the ball grows until it holds every row
            return plus(max(excess.values())) - offset
        return fsum(self.w[i] * plus(excess[i]) for i in p) - nu * offset
