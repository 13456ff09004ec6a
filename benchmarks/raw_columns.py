"""Objectives of the presets and estimators beside scikit-learn's, on columns that nobody scaled.

    python benchmarks/raw_columns.py [--seed 0] [--count 600] [--rows 120] [--only NUMBER ...]

Each case is drawn by the seed and its own number alone. Both objectives come from the formulas
here, in 80 decimal digits: once from the published coefficients, and once with the model's own
predictions in the loss. The exit status is 1 if ours is ever higher beyond `tol`.
"""

import argparse
import decimal
import sys
import time
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sklearn.kernel_ridge
import sklearn.svm
from sklearn.datasets import load_breast_cancer, load_wine

from kernelopt import Certificate, KerneloptError, estimators, kernels, losses, svm

#: The presets' default. A relative gap of this much lets an objective be 1 / (1 - TOL) too high.
TOL = 1e-3
#: scikit-learn would run for hours on some of these cases.
MAX_ITER = 300_000
MODELS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "KernelRidge"]
#: The offset and the unit of each of four columns.
COLUMNS = {
    "coordinates": ([4.5e5, 5.4e6, 300, 0], [2e3, 3e3, 50, 1]),
    "Unix times": ([1.6e9, 20, 0, 1000], [3e6, 8, 1, 10]),
    "one offset": (1e7, 1),
    "percentages": (50, 15),
    "tiny units": (5e-7, 1e-7),
    "huge units": (0, 1e6),
    "mixed scales": ([0, 1, 0, 3e4], [1e-5, 0.1, 100, 1e4]),
}
BUNDLED = {"breast cancer": load_breast_cancer, "wine": load_wine}
#: The offset and the unit of the targets.
TARGETS = [(0, 1), (0, 1), (3e5, 1e5), (1.6e9, 1e3), (0, 1e-6), (0, 1e10)]
KERNELS = [
    {"kernel": "linear"}, {"kernel": "linear"}, {"kernel": "rbf"}, {"kernel": "poly"},
    {"kernel": "poly", "degree": 1}, {"kernel": "poly", "degree": 2, "coef0": 1.0},
    {"kernel": "poly", "degree": 7, "coef0": 1.0},
]  # fmt: skip

exact = np.vectorize(lambda value: decimal.Decimal(float(value)), otypes=[object])


@dataclass
class Case:
    name: str
    options: dict
    X: np.ndarray
    y: np.ndarray
    words: str


def pick(random, choices):
    return choices[random.integers(len(choices))]


def draw(seed, number, size):
    random, name = np.random.default_rng([seed, number]), MODELS[number % len(MODELS)]
    words = pick(random, [*COLUMNS, *BUNDLED])
    if words in BUNDLED:
        X = random.permutation(BUNDLED[words]().data)[:size]
        Z = (X - X.mean(axis=0)) / X.std(axis=0)
    else:
        Z = random.normal(size=(size, 4))
        X = Z * COLUMNS[words][1] + COLUMNS[words][0]
    noise = pick(random, [0.02, 0.5]) * random.normal(size=len(X))
    y = Z[:, 0] - Z[:, 1] + 0.5 * Z[:, 3] + 0.3 * np.sin(2 * Z[:, 2]) + noise
    options, C = dict(pick(random, KERNELS)), pick(random, [0.01, 1.0, 1.0, 100.0, 1e4])
    if options["kernel"] != "linear":  # "scale", or else "auto", which is KernelRidge's default
        options["gamma"] = 1 / X.shape[1] / pick(random, [float(X.var())] * 2 + [1.0])
    if name in ("SVC", "NuSVC"):
        y = np.where(y > np.median(y), 1.0, -1.0)
    elif name != "OneClassSVM":
        offset, unit = pick(random, TARGETS)
        y, words = offset + unit * y, f"{words}, y = {offset:g} + {unit:g} z"
        if name == "SVR":
            options["epsilon"] = 0.1 * min(unit, pick(random, [1, unit]))
    if name.startswith(("Nu", "One")):
        options["nu"] = pick(random, [0.5, 0.7] if name == "NuSVC" else [0.1, 0.5])
    if name == "KernelRidge":
        options = {"coef0": 0.0, "alpha": 1 / C} | options
    elif name in ("SVC", "SVR", "NuSVR"):
        options["C"] = C
    return Case(name, options, X, y, words)


def exact_gram(case):
    X, options = exact(case.X), case.options
    inner = X @ X.T
    if options["kernel"] == "linear":
        return inner
    gamma = decimal.Decimal(options["gamma"])
    if options["kernel"] == "rbf":
        squares = np.diagonal(inner)
        return np.exp(-gamma * (squares[:, None] + squares - 2 * inner))
    return (gamma * inner + decimal.Decimal(options.get("coef0", 0))) ** options.get("degree", 3)


def least_over_offset(values, share):
    """The minimum over t of sum max(0, values - t) + share n t."""
    ordered, count = sorted(values, reverse=True), decimal.Decimal(share) * len(values)
    whole = min(int(count), len(values) - 1)
    return sum(ordered[:whole]) + (count - whole) * ordered[whole]


def objective(case, square, p):
    """Of a model with |f|^2 = `square` and the decision values p, in LIBSVM's scaling."""
    y, options = exact(case.y), case.options
    C = decimal.Decimal(options.get("C", 1))
    if case.name == "SVC":
        return square / 2 + C * np.maximum(1 - y * p, 0).sum()
    if case.name == "SVR":
        beyond = abs(y - p) - decimal.Decimal(options["epsilon"])
        return square / 2 + C * np.maximum(beyond, 0).sum()
    if case.name == "NuSVR":
        return square / 2 + C * least_over_offset(abs(y - p), options["nu"])
    if case.name == "NuSVC":  # it is published with its margin scaled to 1: take the best multiple
        gain = max(-least_over_offset(-y * p, options["nu"]), 0)
        return -(gain**2) / (2 * square) if gain else decimal.Decimal(0)
    if case.name == "OneClassSVM":
        return square / 2 + least_over_offset(-p, options["nu"])
    return decimal.Decimal(options["alpha"]) * square + ((y - p) ** 2).sum()


def objectives(case, gram, coef, intercept, values):
    """By the coefficients, and by the predictions. A model is as good as the higher."""
    if not (np.isfinite(coef).all() and np.isfinite(values).all()):
        return np.array([decimal.Decimal("inf")] * 2)
    coef = exact(coef)
    fitted = gram @ coef
    both = fitted + decimal.Decimal(float(intercept)), exact(values)
    return np.array([objective(case, coef @ fitted, p) for p in both])


def published(case, model):
    """A preset's or scikit-learn's coefficients on all rows, intercept and training values."""
    if case.name == "KernelRidge":
        return model.dual_coef_, 0.0, model.predict(case.X)
    coef = np.bincount(model.support_, model.dual_coef_[0], len(case.X))
    if case.name == "OneClassSVM":
        return coef, 0.0, model.score_samples(case.X)
    return coef, model.intercept_[0], getattr(model, "decision_function", model.predict)(case.X)


def fit_theirs(case):
    if case.name == "KernelRidge":
        model = sklearn.kernel_ridge.KernelRidge(**case.options)
    else:
        model = getattr(sklearn.svm, case.name)(max_iter=MAX_ITER, **case.options)
    try:
        return published(case, model.fit(case.X, case.y))
    except ValueError:  # its coefficients are not finite
        return np.array([np.nan]), 0.0, np.array([np.nan])


def fit_preset(case):
    model = getattr(svm, case.name)(**case.options).fit(case.X, case.y)
    return published(case, model), model.certificate_


def fit_estimator(case):
    """The same problem through `kernelopt.estimators`."""
    options, size = case.options, len(case.X)
    kernel, C, nu = kernels.Linear(), options.get("C"), options.get("nu")
    if options["kernel"] == "rbf":
        kernel = kernels.Gaussian(options["gamma"])
    elif options["kernel"] == "poly":
        degree, coef0 = options.get("degree", 3), options.get("coef0", 0.0)
        kernel = kernels.Polynomial(degree, options["gamma"], coef0)
    if case.name == "OneClassSVM":
        model = estimators.NoveltyDetector(loss=losses.OneClass(nu))
    elif case.name == "NuSVC":
        model = estimators.KernelClassifier(loss=losses.NuHinge(nu))
    elif case.name == "SVC":
        model = estimators.KernelClassifier(loss=losses.Hinge(), C=C)
    elif case.name == "SVR":
        model = estimators.KernelRegressor(loss=losses.EpsilonInsensitive(options["epsilon"]), C=C)
    elif case.name == "NuSVR":
        model = estimators.KernelRegressor(loss=losses.NuInsensitive(nu), C=C)
    else:
        lam = options["alpha"] / size
        model = estimators.KernelRegressor(loss=losses.Squared(), lam=lam, fit_intercept=False)
    solution = model.set_params(kernel=kernel).fit(case.X, case.y).solutions_[0]
    coef, intercept, values = solution.coef, solution.intercept, solution.decision_function(case.X)
    if case.name == "OneClassSVM":
        coef, values = nu * size * coef, nu * size * model.score_samples(case.X)
    return (coef, intercept, values), model.certificate_


class Outcome(NamedTuple):
    """How far our objective is above theirs, and above the best constant's, as shares."""

    above: float
    above_constant: float
    certificate: Certificate | None  # a nu-SVC that was refused for having no margin has none


def best_constant(case, gram):
    intercept = 0.0 if case.name in ("OneClassSVM", "KernelRidge") else np.median(case.y)
    return objectives(case, gram, 0 * case.y, intercept, 0 * case.y + intercept)


def compare(case, fits=(fit_preset, fit_estimator)):
    outcomes = []
    with decimal.localcontext(prec=80), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        gram = exact_gram(case)
        others = max(objectives(case, gram, *fit_theirs(case))), max(best_constant(case, gram))
        least = 0
        if case.name in ("NuSVC", "OneClassSVM"):  # their optimum may be zero
            least = (len(gram) * np.trace(gram) - gram.sum()) / 10**12
        for fit in fits:
            try:
                model, certificate = fit(case)
            except KerneloptError as error:
                if "no margin" not in str(error):
                    raise
                model, certificate = (0 * case.y, 0.0, 0 * case.y), None
            ours = max(objectives(case, gram, *model))
            outcomes.append(Outcome(*(excess(ours, other, least) for other in others), certificate))
    return outcomes


def excess(ours, theirs, least):
    if ours.is_infinite() or theirs.is_infinite():
        return np.inf if ours.is_infinite() else -1.0
    return float((ours - theirs) / (max(abs(ours), abs(theirs), least) or 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=600)
    parser.add_argument("--rows", type=int, default=120)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the cases to run")
    parser.add_argument("--presets", action="store_true", help="leave the estimators out")
    options = parser.parse_args()
    fits = {"preset": fit_preset} | ({} if options.presets else {"estimator": fit_estimator})
    tallies = {kind: Counter() for kind in fits}
    for number in options.only or range(options.count):
        case, started = draw(options.seed, number, options.rows), time.process_time()
        results = compare(case, fits.values())
        seconds = time.process_time() - started
        for (kind, tally), outcome in zip(tallies.items(), results, strict=True):
            above, above_constant, certificate = outcome
            certified = certificate is not None and certificate.certified
            tally.update(cases=1, certified=certified, lower=above < -TOL, higher=above > TOL)
            if max(above, above_constant) > TOL or not certified or options.only:
                gap = "no margin" if certificate is None else f"gap {certificate.relative_gap:.0e}"
                print(
                    f"{number} {kind}: {'HIGHER ' * (above > TOL)}{above:+.0e} beside theirs, "
                    f"{above_constant:+.2f} beside a constant, {gap}, "
                    f"{seconds:.1f} s; {case.name} on {case.words}, {case.options}",
                    flush=True,
                )
    for kind, tally in tallies.items():
        print(f"{kind}s: " + ", ".join(f"{count} {what}" for what, count in tally.items()))
    return int(any(tally["higher"] for tally in tallies.values()))


if __name__ == "__main__":
    sys.exit(main())
