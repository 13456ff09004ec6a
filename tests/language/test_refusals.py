"""What is not convex or not supported is refused where it is written, with what to write."""

import re

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import kernelopt
from kernelopt import Function, Variable, kernels, losses
from kernelopt.base.errors import InputError

X, y = np.random.default_rng(0).normal(size=(12, 2)), np.linspace(-1, 1, 12)
f, g, c, w = Function(kernels.Gaussian(1)), Function(kernels.Linear()), Variable(), cp.Variable(12)
e, r, squared, hinge = f(X), f.norm(), losses.Squared(), losses.Hinge()
each = squared(e, y)
risk = each.mean()
objective, frame = risk + r**2, pd.DataFrame(X, columns=["a", "b"])

#: Words of the remedy, and the code that must be answered with them.
REFUSED = {
    "Multiply by constants": ["e * g(X)", "e @ e", "c * risk", "r * r", "each * e"],
    "f(X) + g(X)": ["f * g", "f + g", "f / 2", "f >= 0", "X @ f", "f(e)"],
    "is a whole function": ["e + f", "Minimize(f)"],
    "at least 0": ["-risk", "1 - r", "c - risk", "-2 * r", "y * each", "each.mean(y)"],
    "not convex": ["r ** 0.5", "r >= 1", "r == 1", "e != 0", "(e >= 0) | (e <= 1)"],
    "losses.Squared()(e, 0)": ["e ** 2", "abs(e)", "np.exp(e)", "1 / e", "float(c)", "e.norm()"],
    "losses.Hinge()(1 - e, 1)": ["max(e, 0)", "np.maximum(e, 0)", "Variable(1001)"],
    "with a small margin": ["e > 0", "y < e"],
    "e <= t": ["e.max()"],
    "[low <= e, e <= high]": ["0 <= e <= 1", "(e >= 0) & (e <= 1)", "~(e >= 0)"],
    "into the objective": ["risk <= c", "r <= c", "risk + r <= 1", "r + r ** 2 <= 1"],
    "Only a sum of norms": ["(r + g.norm() ** 2) ** 2", "risk ** 2", "(r + 1) ** 2"],
    "must be a finite number": ["r <= 0", "risk / 0", "r ** c", "(r / 3) ** 1e9"],
    "the same length": ["e + y[:5]", "e <= Variable(2)", "each * [1, 2]"],
    "a column for each entry": ["X @ e"],
    "Use .ravel()": ["e - y[:, None]", "e[None]"],
    "cannot take this index": ["e[12]", "e[:, 0]", "c[0]"],
    "Give a target for each": ["squared(e, y[:5])", "squared(e, [[1, 2], [3]])"],
    "loss(e1 - e2, 0)": ["squared(e, g(X))"],
    "Give the labels as -1 and +1": ["hinge(e, 0)", "hinge(e, y > 5)"],
    "Call .mean() or .sum()": ["Minimize(each)", "each + r", "Minimize(e)", "each <= 1"],
    "sample_weight": ["risk * [1, 2]", "abs(y) @ risk"],
    "Write A @ e for A.dot(e)": ["y.dot(e)", "X.T.dot(e)", "frame.T @ e", "np.sum([e, e])"],
    "numpy.hstack": ["e[:2] + [c, c]", "Minimize([risk, r])", "np.cumsum(e)", "np.sum(e, axis=0)"],
    "Only affine expressions can be joined": ["np.hstack([e, risk])"],
    "Call it": ["risk + f.norm", "each.mean + r"],
    "is no number": ["e <= None"],
    "must be finite": ["e <= np.inf", "f([[np.nan, 0]])"],
    "cannot be mixed": [
        "e + w", "w + e", "w @ e", "e @ w", "w <= e", "cp.sum_squares(e)", "cp.norm(f)", "f(w)",
        "cp.Parameter() * risk", "risk * cp.Parameter()", "r <= cp.Parameter()", "squared(e, w)",
        "cp.Minimize(objective)", "Minimize(cp.sum(w))", "Minimize(objective, [w >= 0])",
        "solve(cp.Problem(cp.Minimize(0)))",
    ],
    "solution = solve(problem)": ["c.value", "(e >= 0).dual_value", "Minimize(objective).solve()"],
    "Write Minimize(objective)": ["solve(objective)"],
    ".norm() ** 2 to the objective": [
        "Minimize(risk)", "Minimize(risk + 0 * r)", "Minimize(objective, g(X) >= 0)",
    ],
    "or leave it out": ["Minimize(objective + g.norm())"],
    "use cvxpy": ["Minimize(c)"],
    "one flat list": ["Minimize(objective, [[e >= 0]])", "Minimize(objective, [f == 0])"],
    "taken more than once": ["Minimize(objective, {'f': e >= 0})"],
    "in the same order": ["Minimize(r, [f(frame) >= 0, f(frame[['b', 'a']]) >= 0])"],
    "Matern(nu=2.5) or Gaussian": [
        "Function(kernels.Laplace(1)).derivative(X, 0)",
        "Function(kernels.Matern(1, nu=1.5)).derivative(X, 0, 2)",
    ],
    "differences": ["f.derivative(X, 0, 3)", "Function(kernels.Spectrum(2)).derivative(['ab'], 0)"],
    "column": ["f.derivative(X, 2)", "f.derivative(frame, 'c')"],
    "Use it in a Problem": ["losses.NuHinge(0.5)(e, y > 0)"],
    "Use a penalty on the norm": ["penalties.L1()(f)"],
    "is not convex": ["Minimize(losses.from_function(lambda p, y: np.sin(p))(e, y).mean() + r)"],
}  # fmt: skip


@pytest.mark.parametrize("remedy", REFUSED)
def test_it_is_refused_with_the_nearest_thing(remedy):
    names = {name: getattr(kernelopt, name) for name in ("Minimize", "solve", "penalties")}
    for code in REFUSED[remedy]:
        with pytest.raises(InputError, match=re.escape(remedy)):
            eval(compile(code, code, "eval"), globals() | names)


def test_an_array_does_not_take_an_expression_in_place():
    total = np.zeros(12)
    with pytest.raises(InputError, match=r"a = a \+ e"):
        total += e


def test_missing_attributes_are_still_missing():
    assert not any(hasattr(each, name) for each in (e, f, risk) for name in ("value", "other"))
