"""Expressions compute what NumPy computes, whatever holds their constants."""

import operator

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from kernelopt import Function, Minimize, Variable, kernels, losses, penalties, solve

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 2)), RNG.normal(size=12)
KERNEL, SQUARED = kernels.Gaussian(0.5), losses.Squared()


def backwards(values):
    """pandas' labels must play no part."""
    return pd.Series(values, index=np.arange(len(values))[::-1])


NUMBERS = [float, int, np.float32, np.int64, np.array, lambda x: [x]]
VECTORS = [np.array, list, tuple, backwards, np.float32, np.int8]
MATRICES = [np.array, np.ndarray.tolist, sparse.csr_array, sparse.coo_matrix, sparse.lil_array]


@pytest.fixture(scope="module")
def leaves():
    """A solution, and expressions with their values as the fitted functions give them."""
    f, g, c, v = Function(KERNEL), Function(kernels.Linear()), Variable(), Variable(3)
    risk = SQUARED(f(X) + g(X), Y).mean() + SQUARED(v, [1, -2, 3]).sum() + SQUARED(c, 0.7).sum()
    solution = solve(Minimize(risk + 0.1 * f.norm() ** 2 + 0.1 * g.norm() ** 2))
    pairs = [(each(X[:3] + 1), solution[each](X[:3] + 1)) for each in (f, g)]
    pairs += [(f.derivative(X, 1), solution[f].derivative(X, 1))]
    return solution, [*pairs, (c, np.array(solution[c])), (v, solution[v])]


def step(random, pool):
    """One random operation, on an expression and on its value."""

    def pick(options):
        return options[random.integers(len(options))]

    def wholes(*shape):
        return random.integers(1, 8, shape) * random.choice([-1, 1], shape)

    e, x = pick(pool)
    kind, size = random.integers(7), x.size
    if kind == 0:
        other, z = pick([pair for pair in pool if pair[1].size in (1, size) or size == 1])
        operation = pick([operator.add, operator.sub, lambda a, b: np.hstack([a, 2, b])])
        return operation(e, other), operation(x, z)
    if kind in (1, 2) or not x.ndim:
        given = pick(NUMBERS)(wholes().item()) if kind == 1 else pick(VECTORS)(wholes(size))
        operation = pick([operator.add, operator.sub, operator.mul, operator.truediv])
        if operation is operator.truediv or random.random() < 0.5:
            return operation(e, given), operation(x, np.asarray(given, float))
        return operation(given, e), operation(np.asarray(given, float), x)
    if kind == 3:
        A = wholes(random.integers(1, 5), size) * (random.random(size) < 0.7) / 7
        on_right = e @ pick([*MATRICES, pd.DataFrame])(A.T)
        return pick([(pick(MATRICES)(A) @ e, A @ x), (on_right, A @ x), (A[0] @ e, A[0] @ x)])
    if kind == 4:
        mask = np.r_[True, random.random(size - 1) < 0.5]
        index = pick([-1, slice(None, None, -2), mask, random.integers(size, size=4).tolist()])
        return e[index], x[index]
    twice = lambda a: np.diff(np.concatenate([a, -a, [1, 2]]), 2)  # noqa: E731
    operation = pick([np.sum, np.mean, sum, operator.neg, np.positive, twice])
    return operation(e), operation(x)


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_agree_with_numpy(leaves, seed):
    solution, pool, random = leaves[0], list(leaves[1]), np.random.default_rng(seed)
    for _ in range(100):
        e, x = step(random, pool)
        assert e.shape == np.shape(x)
        np.testing.assert_allclose(solution[e], x, rtol=1e-9, atol=1e-9)
        pool.append((e, np.asarray(x)))


def test_objectives_have_their_values(leaves):
    solution, (e, x), weights = leaves[0], leaves[1][2], np.arange(12.0)
    f, each = solution.problem.functions["f1"], SQUARED(e, list(Y)) + 2 * losses.Absolute()(e, 0)
    expected, r = (x - Y) ** 2 + 2 * np.abs(x), solution[f].norm()
    np.testing.assert_allclose(solution[weights * each / np.array(4.0)], weights * expected / 4)
    total = each.mean(backwards(weights)) + weights @ each - e[0] + (2 * f.norm()) ** np.int64(3)
    mean = np.average(expected, weights=weights)
    assert solution[total] == pytest.approx(mean + weights @ expected - x[0] + 8 * r**3)
    assert solution[(penalties.Norm() + 1)(f) + np.square(f.norm())] == pytest.approx(r + 1 + r * r)


@pytest.mark.parametrize(("turned", "sign"), [(False, 1), (True, -1)])
def test_the_multiplier_of_an_equality_is_that_of_left_less_right(turned, sign):
    """In f = c with the price (c - 5)^2, the multiplier m of f - c has 2 (c - 5) - m = 0."""
    f, c = Function(KERNEL), Variable()
    tie = c == f(X[:1])[0] if turned else f(X[:1])[0] == c
    risk = SQUARED(f(X), Y).mean() + SQUARED(c, 5).sum()
    solution = solve(Minimize(risk + f.norm() ** 2, tie))
    assert solution[tie] == pytest.approx(sign * 2 * (solution[c] - 5), rel=1e-3)


WORDS = ["".join(RNG.choice(list("abc"), 8)) for _ in range(12)]
GRAPHS = [nx.gnp_random_graph(6, 0.5, seed=seed) for seed in range(12)]
INPUTS = {
    "lists": (KERNEL, X.tolist()),
    "frame": (KERNEL, pd.DataFrame(X, columns=["a", "b"])),
    "sparse": (KERNEL, sparse.csr_matrix(X)),
    "strings": (kernels.Spectrum(2), WORDS),
    "graphs": (kernels.WeisfeilerLehman(), GRAPHS),
    "nodes": (kernels.Diffusion(nx.path_graph(12)), list(range(12))),
    "custom": (kernels.from_function(lambda A, B: np.exp(A @ B.T / 4)), X),
    "nystroem": (kernels.Nystroem(KERNEL, 6), X),
}


@pytest.mark.parametrize(("kernel", "inputs"), INPUTS.values(), ids=INPUTS)
def test_any_inputs_give_the_model_of_their_gram_matrix(kernel, inputs):
    def fit(kernel, inputs):
        f = Function(kernel)
        risk = SQUARED(f(inputs), Y).mean()
        solution = solve(Minimize(risk + 0.1 * f.norm() ** 2, f(inputs[:5]) >= Y[:5] + 0.3))
        return solution[f](inputs)

    found = fit(kernel, inputs)
    gram = kernel.fit(kernel.prepare(inputs))(inputs)
    assert (found - Y)[:5].min() == pytest.approx(0.3, abs=1e-4)
    np.testing.assert_allclose(found, fit(kernels.Precomputed(), gram), atol=3e-3)
