"""Data, users' losses and oracles for the tests of joint losses. The oracles share no code."""

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp, softmax

from kernelopt import Function, Minimize, losses


def classes(size=45, count=3, seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(size) % count
    return random.normal(size=(size, 2)) + 1.2 * np.c_[
        np.cos(2 * labels), np.sin(2 * labels)
    ], labels


def survival(size=40, seed=0):
    """Times are whole numbers, so many are tied; the first is censored."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(size, 3))
    times = np.ceil(4 * random.exponential(np.exp(-X[:, 0] - np.sin(2 * X[:, 1]))))
    y = np.c_[times, random.random(size) < 0.7]
    y[0] = 0.5, 0
    return X, y


def multinomial(X, labels, kernel, lam, weights=None):
    functions = [Function(kernel) for _ in np.unique(labels)]
    risk = losses.Multinomial()([f(X) for f in functions], labels).mean(weights)
    return functions, Minimize(risk + lam * sum(f.norm() ** 2 for f in functions))


def cox_by_pairs(p, y, s=None):
    s = np.ones(len(y)) if s is None else s
    at_risk = y[:, 0][None, :] >= y[:, 0][:, None]
    return s * y[:, 1] @ (logsumexp(np.where(at_risk, p, -np.inf), b=s, axis=1) - p)


class Space:
    """A function in cvxpy, on all the rows at which it is needed."""

    def __init__(self, kernel, X, intercept=True):
        values, vectors = np.linalg.eigh(kernel(X))
        kept = values > 1e-11 * values.max()
        self.beta = cp.Variable(kept.sum())
        self.values = vectors[:, kept] * np.sqrt(values[kept]) @ self.beta
        self.values += cp.Variable() if intercept else 0
        self.norm, self.square = cp.norm(self.beta), cp.sum_squares(self.beta)


def cvxpy_cox(p, y, s=None):
    s = np.ones(len(y)) if s is None else s
    rows = [(i, (y[:, 0] >= y[i, 0]) & (s > 0)) for i in np.flatnonzero(y[:, 1] * s)]
    return sum(s[i] * (cp.log_sum_exp(p[r] + np.log(s[r])) - p[i]) for i, r in rows) / s.sum()


def cvxpy_multinomial(scores, labels, s=None):
    s, p = np.ones(len(labels)) if s is None else s, cp.vstack(scores)
    return s @ (cp.log_sum_exp(p, axis=0) - p[labels, np.arange(len(labels))]) / s.sum()


def optimum(objective, constraints=()):
    program = cp.Problem(cp.Minimize(objective), list(constraints))
    return program.solve("CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)


def agrees(solution, expected):
    """Whether it is certified, and its bounds hold a solver's optimum to that solver's accuracy."""
    found, room = solution.certificate, 1e-7 * (1 + abs(expected))
    return found.certified and found.lower_bound - room <= expected <= found.upper_bound + room


class ListNet(losses.JointLoss):
    """The cross-entropy of the softmax of all rows against y. It ignores a constant."""

    def value(self, p, y):
        return y.sum() * logsumexp(p) - y @ p

    def gradient(self, p, y):
        return y.sum() * softmax(p) - y


class Smoothed(losses.JointLoss):
    """Least squares in which neighbouring rows' errors should be alike. It has every method."""

    def value(self, p, y, sample_weight):
        return sample_weight @ (p - y) ** 2 + np.sum(np.diff(p - y) ** 2)

    def gradient(self, p, y, sample_weight):
        return self.hessian_product(p, y, p - y, sample_weight)

    def hessian_product(self, p, y, direction, sample_weight):
        steps = np.diff(direction)
        return 2 * (sample_weight * direction - np.diff(steps, prepend=0, append=0))

    def expression(self, p, y, sample_weight):
        return sample_weight @ cp.square(p - y) + cp.sum_squares(cp.diff(p - y))


class OwnSoftmax(losses.JointLoss):
    task = "classification"

    def value(self, p, y):
        return np.sum(logsumexp(p, axis=1) - p[np.arange(len(y)), y])

    def gradient(self, p, y):
        return softmax(p, axis=1) - np.eye(p.shape[1])[y]
