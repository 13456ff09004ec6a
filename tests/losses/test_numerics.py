"""What is found from a loss's values alone, against the closed forms."""

import numpy as np
import pytest
from cases import LOSSES

from kernelopt import losses
from kernelopt.backends.newton.envelopes import _ByValues, _Piecewise
from kernelopt.losses.binding import bind
from kernelopt.numerics.conjugate import conjugate_bound
from kernelopt.numerics.functions import measured
from kernelopt.numerics.roots import find_minima, find_root

FINITE = [each for each in LOSSES if not isinstance(each, losses.HardMargin | losses.NuInsensitive)]


def twins(loss):
    random = np.random.default_rng(0)
    y = (
        random.choice([-1.0, 1.0], 200)
        if loss.task == "classification"
        else random.uniform(0.1, 4, 200)
    )
    return (
        bind(loss, y),
        bind(losses.from_function(loss.value, task=loss.task), y),
        2 * random.normal(size=200),
    )


@pytest.mark.parametrize("loss", FINITE, ids=str)
def test_the_bound_on_the_conjugate_is_safe_and_tight(loss):
    exact, numeric, p = twins(loss)
    assert (numeric.low >= exact.low).all()
    assert (numeric.high <= exact.high).all()
    np.testing.assert_allclose(numeric.floor, exact.floor, atol=1e-12)
    v = np.clip(exact.dual(p) * np.linspace(0.5, 1.5, 200), numeric.low, numeric.high)
    error = (numeric.phi(v, p) - exact.phi(v, p)) / (1 + np.abs(exact.phi(v, p)))
    assert -1e-13 < error.min() <= error.max() < 1e-10
    np.testing.assert_allclose(
        numeric.dual_and_curvature(p), exact.dual_and_curvature(p), rtol=3e-3, atol=1e-4
    )


@pytest.mark.parametrize(
    "loss", [losses.Hinge(), losses.EpsilonInsensitive(0.3), losses.Huber(1)], ids=str
)
def test_the_envelope_by_values_matches_the_closed_form(loss):
    exact, numeric, p = twins(loss)
    centre = 0.3 * exact.dual(-p)
    fast, slow = _Piecewise(exact, centre, 0.5), _ByValues(numeric, centre, 0.5)
    np.testing.assert_allclose(slow.respond(p), fast.respond(p), atol=1e-6)
    np.testing.assert_allclose(slow.curvature(), fast.curvature(), atol=1e-3)


def test_a_supremum_on_the_edge_of_the_domain_or_at_infinity():
    def ramp(p, rows):
        return np.where(p >= 1, 2 * p, np.inf)

    found = conjugate_bound(
        measured("ramp", ramp), np.array([0.5, 3.0]), np.array([7.0, 7.0]), np.ones(2)
    )
    assert -1.5 <= found.bound[0] < -1.5 + 1e-12
    assert found.bound[1] == np.inf


@pytest.mark.parametrize(
    ("function", "root"),
    [
        (lambda x: x**3 - 8, 2),
        (lambda x: np.sign(x + 0.3), -0.3),
        (lambda x: 1 if x > 5 else -np.inf, 5),
        (np.exp, None),
    ],
)
def test_roots_of_monotone_functions(function, root):
    found = find_root(function, 0.0, 1e-18 if root is None else 1.0)
    assert found == (root if root is None else pytest.approx(root))


def test_minima_on_and_off_a_kink_are_found_in_few_steps():
    centres, calls = np.random.default_rng(0).normal(scale=3, size=200), []

    def tangent(x, rows):
        calls.append(len(rows))
        away = x - centres[rows]
        return np.abs(x - 0.3) + away**2 / 2, np.sign(x - 0.3) + away

    start = np.full(200, 7.0)
    tight = np.full(200, 1e-10)
    found = find_minima(tangent, start, tangent(start, np.arange(200)), 1.0, tight, tight)
    shrunk = np.sign(centres - 0.3) * np.maximum(np.abs(centres - 0.3) - 1, 0)
    np.testing.assert_allclose(found, 0.3 + shrunk, atol=2e-10, rtol=0)
    assert sum(calls) < 15 * 200  # bisection would take 36 each
