"""Random kernels, each with its Gram matrix of values and derivatives by its own formulas."""

import functools
import math
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite import hermval

from kernelopt import kernels

#: The (column, order) of a value, and of each derivative that a problem may take.
VALUE, DERIVATIVES = (0, 0), [(0, 1), (1, 1), (0, 2)]


class Space(NamedTuple):
    """`features[column, order] @ beta` is a function at every input, and |beta| its norm."""

    name: str
    kernel: object
    inputs: object
    features: dict


def gaussian(gamma, X, Z, left, right):
    """A product over the columns. The nth derivative of exp(-t^2) is (-1)^n H_n(t) times it."""
    K = np.ones((len(X), len(Z)))
    for j in range(X.shape[1]):
        a, b = left[1] * (left[0] == j), right[1] * (right[0] == j)
        t = math.sqrt(gamma) * (X[:, j, None] - Z[:, j])
        K *= (-1) ** a * gamma ** ((a + b) / 2) * hermval(t, [0] * (a + b) + [1]) * np.exp(-t * t)
    return K


def polynomial(degree, gamma, coef0, X, Z, left, right):
    """By the monomials in two columns."""

    def monomial(rows, powers, column, order):
        lowered = np.maximum(powers - order * (np.arange(2) == column), 0)
        return math.perm(powers[column], order) * np.prod(rows**lowered, axis=1)

    K = np.zeros((len(X), len(Z)))
    for i in range(degree + 1):
        for j in range(degree + 1 - i):
            weight = math.comb(degree, i) * math.comb(degree - i, j) * gamma ** (i + j)
            sides = monomial(X, np.array([i, j]), *left), monomial(Z, np.array([i, j]), *right)
            K += weight * coef0 ** (degree - i - j) * np.outer(*sides)
    return K


def matern(length, X, Z, left, right):
    """With nu = 5/2, up to first derivatives."""
    rate, d = math.sqrt(5) / length, X[:, None] - Z
    s = rate * np.linalg.norm(d, axis=2)
    (i, a), (j, b), first = left, right, rate**2 / 3 * (1 + s)
    if a and b:
        return ((i == j) * first - rate**4 / 3 * d[..., i] * d[..., j]) * np.exp(-s)
    if a or b:
        return first * (b * d[..., j] - a * d[..., i]) * np.exp(-s)
    return (1 + s + s * s / 3) * np.exp(-s)


def laplace(gamma, X, Z, *_):
    return np.exp(-gamma * np.linalg.norm(X[:, None] - Z, axis=2))


def spectrum(X, Z, *_):
    def counts(word):
        return Counter(word[i : i + 2] for i in range(len(word) - 1))

    left, right = list(map(counts, X)), list(map(counts, Z))
    return np.array(
        [[sum(n * z[pair] for pair, n in x.items()) for z in right] for x in left], float
    )


def projected(k, landmarks, X, Z, left, right):
    inner = k(landmarks, landmarks, VALUE, VALUE)
    return k(X, landmarks, left, VALUE) @ np.linalg.solve(inner, k(landmarks, Z, VALUE, right))


def draw_space(random, X):
    """On the rows of X, or on as many words."""
    name = str(random.choice(
        ["Gaussian", "Linear", "Polynomial", "Laplace", "Matern", "strings", "Nystroem", "sum"],
        p=[0.26, 0.12, 0.12, 0.1, 0.1, 0.1, 0.12, 0.08],
    ))  # fmt: skip
    gamma, partial, derivatives = 10 ** random.uniform(-0.7, 0.3), functools.partial, DERIVATIVES
    kernel, k = kernels.Gaussian(gamma), partial(gaussian, gamma)
    linear = partial(polynomial, 1, 1.0, 0.0)
    if name == "Linear":
        kernel, k, derivatives = kernels.Linear(), linear, DERIVATIVES[:2]
    elif name == "Polynomial":
        settings = int(random.integers(2, 4)), gamma / 2, 1.0
        kernel, k = kernels.Polynomial(*settings), partial(polynomial, *settings)
    elif name == "Laplace":
        kernel, k, derivatives = kernels.Laplace(gamma), partial(laplace, gamma), []
    elif name == "Matern":
        kernel, k = kernels.Matern(1 / gamma, 2.5), partial(matern, 1 / gamma)
        derivatives = DERIVATIVES[:2]
    elif name == "strings":
        X = np.array(["".join(random.choice([*"abcd"], random.integers(3, 9))) for _ in X], object)
        kernel, k, derivatives = kernels.Spectrum(2), spectrum, []
    elif name == "Nystroem":  # which rows are its landmarks is kernelopt's choice
        kernel = kernels.Nystroem(kernel, int(random.integers(4, 9)))
        k = partial(projected, k, kernel.fit(X).anchors)
    elif name == "sum":
        kernel += 0.5 * kernels.Linear()

        def k(*arguments):
            return gaussian(gamma, *arguments) + 0.5 * linear(*arguments)

    kinds = [VALUE, *derivatives]
    values, vectors = np.linalg.eigh(np.block([[k(X, X, a, b) for b in kinds] for a in kinds]))
    kept = values > 1e-14 * values[-1]
    factor = vectors[:, kept] * np.sqrt(values[kept])
    return Space(name, kernel, X, dict(zip(kinds, np.split(factor, len(kinds)), strict=True)))
