"""Balls, double-double and exact sums, against rational numbers and mpmath."""

import operator
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from kernelopt.numerics.ball import FUNCTION_ERROR, Ball
from kernelopt.numerics.doubled import DOUBLED_U, Doubled, dot, exact_sum, normalised

random = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(80):
        yield


def wide(size, decades=12):
    return random.normal(size=size) * 10.0 ** random.uniform(-decades, decades, size)


def doubled(high):
    return normalised(high, high * random.uniform(-1e-16, 1e-16, len(high)))


def exact(numbers):
    return [
        mpmath.mpf(high) + mpmath.mpf(low)
        for high, low in zip(numbers.high, numbers.low, strict=True)
    ]


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul])
def test_a_ball_holds_the_result_at_every_corner(operation):
    for x, y, d, e in zip(
        wide(300), wide(300), *np.abs([wide(300, 30), wide(300, 30)]), strict=True
    ):
        result = operation(Ball(x, d * (d < 1)), Ball(y, e * (e < 1)))
        for s, t in [(1, 1), (1, -1), (-1, 1), (-1, -1)]:
            corner = operation(
                Fraction(x) + s * Fraction(d * (d < 1)), Fraction(y) + t * Fraction(e * (e < 1))
            )
            assert Fraction(result.lower) <= corner <= Fraction(result.upper)


def test_nothing_is_known_of_an_overflow():
    with np.errstate(all="ignore"):
        lost = Ball(np.float64(1e300)) * 1e300 - Ball(np.float64(np.inf))
        assert (lost.lower, lost.upper) == (-np.inf, np.inf)


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_operations_keep_thirty_digits(operation):
    x = doubled(wide(400))
    y = doubled(np.r_[wide(200), x.high[200:] * (1 + wide(200, 8) * 1e-9)])
    for found, a, b in zip(exact(operation(x, y)), exact(x), exact(y), strict=True):
        assert abs(found - operation(a, b)) <= DOUBLED_U / 32 * abs(operation(a, b))


@pytest.mark.parametrize(
    ("name", "arguments", "formula"),
    [
        ("exp", np.r_[random.uniform(-640, 700, 300), wide(100, 20) * 1e-19, 0], mpmath.exp),
        ("sqrt", np.r_[np.abs(wide(300, 100)), 0], mpmath.sqrt),
        ("log1p", np.r_[np.abs(wide(300, 100)), random.random(100), 0], mpmath.log1p),
        ("cos_turns", np.r_[wide(300), np.arange(-8, 8) / 8], lambda x: mpmath.cospi(2 * x)),
    ],
)
def test_functions_are_as_accurate_as_is_stated(name, arguments, formula):
    x = doubled(arguments)
    for found, argument in zip(exact(getattr(x, name)()), exact(x), strict=True):
        size = 1 if name == "cos_turns" else formula(argument)
        assert abs(found - formula(argument)) <= 8 * DOUBLED_U * size


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "cos", "sin"])
def test_numpy_is_as_accurate_here_as_the_proof_assumes(name):
    x = np.abs(np.r_[random.uniform(0, 700, 300), wide(300, 2)])
    for found, argument in zip(getattr(np, name)(x), x, strict=True):
        true = getattr(mpmath, name)(mpmath.mpf(argument))
        assert abs(found - true) <= FUNCTION_ERROR * abs(true)


def test_whole_powers():
    x = doubled(wide(20, 3))
    for exponent in range(9):
        for found, base in zip(exact(x**exponent), exact(x), strict=True):
            assert abs(found / base**exponent - 1) <= exponent * DOUBLED_U
    assert (Doubled(np.zeros(1)) ** 0).high == 1


@pytest.mark.parametrize("decades", [0, 12, 300])
def test_an_exact_sum_loses_nothing_even_where_products_underflow(decades):
    x, y, z = (np.r_[wide(200, decades), 5e-324, 1.7e308] for _ in range(3))
    triples = zip(*(map(Fraction, each) for each in (x, y, z)), strict=True)
    assert exact_sum(x, y, z) == sum(a * b * c for a, b, c in triples)
    assert exact_sum(np.r_[x, -x]) == 0


def test_a_dot_product_is_tight_through_cancellation():
    x = np.sort(wide(5000, 3))
    y = np.r_[np.ones(5000), -np.ones(5000), 1e-9]
    found = dot(np.r_[x, x, 1.0], y)
    assert found.lower <= 1e-9 <= found.upper
    assert found.error < 1e-17
