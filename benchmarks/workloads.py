"""The problems that the solver benchmarks fit, and each library's way to fit them."""

from dataclasses import dataclass, field

import datasets
import numpy as np
from measure import Result, peak_megabytes, timed
from scipy import sparse

from kernelopt import Problem, certify, kernels, losses, penalties, solve


@dataclass(frozen=True)
class Workload:
    """A data set with a Gaussian kernel; `gamma=None` is 1 / columns."""

    name: str
    C: float = 10.0
    gamma: float | None = None
    loss: losses.Loss = field(default_factory=losses.Hinge)
    penalty: penalties.Penalty = field(default_factory=penalties.SquaredNorm)
    intercept: bool = True
    rows: int | None = None

    def data(self, folder):
        X, y = datasets.load(folder, self.name)
        if self.loss.task == "classification":
            y = datasets.two_classes(y)
        else:
            y = y / y.mean() if isinstance(self.loss, losses.Poisson) else datasets.standardise(y)
        if self.rows is not None:
            random = np.random.default_rng(0)
            chosen = np.resize(random.permutation(len(y)), self.rows)
            jitter = 0.05 * (self.rows > len(y))  # repeated rows are made distinct
            X, y = X[chosen] + jitter * random.normal(size=(self.rows, X.shape[1])), y[chosen]
        return X, y

    def width(self, X):
        return self.gamma or 1 / X.shape[1]

    def problem(self, X, y):
        kernel = kernels.Gaussian(self.width(X))
        parts = {"kernel": kernel, "loss": self.loss, "penalty": self.penalty}
        return Problem(X, y, **parts, C=self.C, fit_intercept=self.intercept)

    def peer(self, library, X):
        """The peer's estimator, and X in the type that it is fastest on."""
        if library == "intelex":
            from sklearnex import svm

            X = X.astype(np.float32)
        else:
            from sklearn import svm
        if isinstance(self.loss, losses.Squared):
            from sklearn.kernel_ridge import KernelRidge

            return KernelRidge(alpha=0.5 / self.C, kernel="rbf", gamma=self.width(X)), X
        options = {"C": self.C, "gamma": self.width(X), "cache_size": 2000}
        if self.loss.task == "classification":
            return svm.SVC(**options), X
        return svm.SVR(epsilon=0.1, **options), X


def warm_up(workload, X, y):
    """Loads the compiled code, on some of the rows. Small fits have code of their own."""
    for rows, options in ((8000, {"tol": 1e-2}), (3000, {"tol": 1e-8, "time_limit": 1})):
        step = max(1, len(y) // rows)
        solve(workload.problem(X[::step], y[::step]), **options)


def fit_kernelopt(workload, folder, **options):
    """From arrays to a certified solution."""
    import warnings

    X, y = workload.data(folder)
    with warnings.catch_warnings(action="ignore"):
        warm_up(workload, X, y)
    seconds, solution = timed(lambda: solve(workload.problem(X, y), **options))
    assert solution.status == "optimal" or "time_limit" in options
    return Result(seconds, solution.certificate.relative_gap, peak_megabytes())


def fit_peer(workload, folder, library):
    """The peer at its defaults, and the true gap of what it returns."""
    X, y = workload.data(folder)
    model, typed = workload.peer(library, X)
    step = max(1, len(y) // 200)
    model.fit(typed[::step], y[::step])
    seconds, _ = timed(lambda: model.fit(typed, y))
    megabytes = peak_megabytes()
    return Result(seconds, peer_gap(model, workload.problem(X, y)), megabytes)


def peer_gap(model, problem):
    """The true relative gap of a peer's fitted model."""
    coef, values = np.zeros(len(problem.y)), model.dual_coef_
    coef[getattr(model, "support_", ...)] = np.ravel(
        values.toarray() if sparse.issparse(values) else values
    )
    intercept = float(np.ravel(getattr(model, "intercept_", 0.0))[0])
    return certify(problem, coef, intercept, 2 * problem.lam * coef).relative_gap
