"""Compiled arithmetic that keeps what rounding loses. Every operation is done exactly as written.

A number in double-double is the unevaluated sum of a `high` float and a `low` one. The sum, the
product and the quotient are algorithms 6, 11 and 17 of Joldes, Muller and Popescu, "Tight and
rigorous error bounds for basic building blocks of double-word arithmetic" (2017). Their relative
errors are below 16 U^2, with U = 2^-53.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from kernelopt.base.arrays import Array
from kernelopt.compiled.jit import compiled_in_order, inlined_in_order
from kernelopt.compiled.rows import Flat

Pair = tuple[float, float]

ADD, MULTIPLY, DIVIDE = range(3)
DOT, SQUARED_DISTANCE, ABSOLUTE_DISTANCE, CHI_SQUARED, MINIMUM = range(5)
#: An exact sum is kept in digits of this many bits. Digit `POINT` counts ones, and there is room
#: on both sides for any product of three floats.
DIGIT_BITS, POINT, DIGITS = 32, 110, 210


@intrinsic
def _fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """x y + z with one rounding."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fma(*values)

    return types.float64(types.float64, types.float64, types.float64), generate


@inlined_in_order
def two_sum(x: float, y: float) -> Pair:
    """The rounded sum, and exactly what it lost (Knuth)."""
    total = x + y
    added = total - x
    return total, (x - (total - added)) + (y - added)


@inlined_in_order
def _two_product(x: float, y: float) -> Pair:
    """The rounded product, and exactly what it lost unless that underflows."""
    product = x * y
    return product, _fma(x, y, -product)


@inlined_in_order
def _normalised(large: float, small: float) -> Pair:
    high = large + small
    return high, small - (high - large)


@inlined_in_order
def _add(x: Pair, y: Pair) -> Pair:
    high, lost = two_sum(x[0], y[0])
    low, lowest = two_sum(x[1], y[1])
    high, lost = _normalised(high, lost + low)
    return _normalised(high, lost + lowest)


@inlined_in_order
def _multiply(x: Pair, y: Pair) -> Pair:
    high, lost = _two_product(x[0], y[0])
    return _normalised(high, lost + _fma(x[1], y[0], x[0] * y[1]))


@inlined_in_order
def _divide(x: Pair, y: Pair) -> Pair:
    first = x[0] / y[0]
    back = _multiply(y, (first, 0.0))
    return _normalised(first, ((x[0] - back[0]) + (x[1] - back[1])) / y[0])


@compiled_in_order
def combine(operation: int, high: Array, low: Array, other_high: Array, other_low: Array) -> None:
    """Adds, multiplies or divides in place, entry by entry."""
    for i in range(len(high)):
        x, y = (high[i], low[i]), (other_high[i], other_low[i])
        if operation == ADD:
            high[i], low[i] = _add(x, y)
        elif operation == MULTIPLY:
            high[i], low[i] = _multiply(x, y)
        else:
            high[i], low[i] = _divide(x, y)


@compiled_in_order
def horner(coefficients: Array, x_high: Array, x_low: Array, high: Array, low: Array) -> None:
    """Turns zeros into a polynomial of x. Its coefficients are pairs, the highest power's first."""
    for k in range(len(coefficients)):
        coefficient = coefficients[k, 0], coefficients[k, 1]
        for i in range(len(high)):
            product = _multiply((high[i], low[i]), (x_high[i], x_low[i]))
            high[i], low[i] = _add(product, coefficient)


@compiled_in_order
def reduced_exp(
    series: Array, minus_log_2: Pair, k: Array, x_high: Array, x_low: Array, high: Array, low: Array
) -> None:
    """Turns zeros into exp(x - k log 2) - 1, and overwrites x.

    The `series` of (exp(r) - 1) / r is summed at a sixteenth of that argument, which is then
    doubled four times by exp(2 r) - 1 = (exp(r) - 1) (exp(r) + 1).
    """
    for i in range(len(k)):
        rest = _add((x_high[i], x_low[i]), _multiply(minus_log_2, (k[i], 0.0)))
        x_high[i], x_low[i] = _multiply(rest, (1 / 16, 0.0))
    horner(series, x_high, x_low, high, low)
    for i in range(len(k)):
        m = _multiply((high[i], low[i]), (x_high[i], x_low[i]))
        for _ in range(4):
            m = _multiply(m, _add(m, (2.0, 0.0)))
        high[i], low[i] = m


@inlined_in_order
def _term(pairing: int, x: Pair, z: Pair) -> Pair:
    if pairing == DOT:
        return _multiply(x, z)
    apart = _add(x, (-z[0], -z[1]))
    if pairing == SQUARED_DISTANCE:
        return _multiply(apart, apart)
    if pairing == ABSOLUTE_DISTANCE:
        return (-apart[0], -apart[1]) if apart[0] < 0 else apart
    if pairing == MINIMUM:
        return x if apart[0] < 0 else z
    both = _add(x, z)
    return _multiply(apart, _divide(apart, both)) if both[0] > 0 else (0.0, 0.0)


@compiled_in_order
def pair(pairing: int, X: Array, Z: Array, high: Array, low: Array) -> None:
    """Adds the terms of row i and column j to entry (i, j). X and Z each stack their two parts."""
    for i in range(X.shape[1]):
        row_high, row_low = high[i], low[i]
        for k in range(X.shape[2]):
            x, z_high, z_low = (X[0, i, k], X[1, i, k]), Z[0, k], Z[1, k]
            if pairing == SQUARED_DISTANCE:  # a loop of its own, which is vectorised
                for j in range(len(row_high)):
                    term = _term(SQUARED_DISTANCE, x, (z_high[j], z_low[j]))
                    row_high[j], row_low[j] = _add((row_high[j], row_low[j]), term)
            else:
                for j in range(len(row_high)):
                    term = _term(pairing, x, (z_high[j], z_low[j]))
                    row_high[j], row_low[j] = _add((row_high[j], row_low[j]), term)


@inlined_in_order
def _accumulate(total: float, lost: float, x: float, y: float) -> Pair:
    """total + x y, and `lost` plus what the product and the sum lost.

    After n steps, total + lost is within n^2 U^2 sum |x y| of the exact sum, to first order:
    Ogita, Rump and Oishi, "Accurate sum and dot product" (2005), proposition 5.5.
    """
    product, from_product = _two_product(x, y)
    total, from_sum = two_sum(total, product)
    return total, lost + (from_product + from_sum)


@compiled_in_order
def dot(x: Array, y: Array) -> tuple[float, float, float]:
    """x'y as a high and a low part, and |x|'|y|."""
    total, lost, size = 0.0, 0.0, 0.0
    for i in range(len(x)):
        total, lost = _accumulate(total, lost, x[i], y[i])
        size += abs(x[i] * y[i])
    total, lost = two_sum(total, lost)
    return total, lost, size


@compiled_in_order
def add_rows(matrix: Flat, rows: Array, weights: Array, slack: Array, sums: Array) -> None:
    """Adds weights @ matrix[rows] to sums[0] + sums[1], and slack @ |matrix[rows]| to sums[2]."""
    values, columns, starts = matrix
    total, lost, size = sums[0], sums[1], sums[2]
    for j in range(len(rows)):
        first, last, weight, own = starts[rows[j]], starts[rows[j] + 1], weights[j], slack[j]
        if len(columns):
            for k in range(first, last):
                c = columns[k]
                total[c], lost[c] = _accumulate(total[c], lost[c], values[k], weight)
                size[c] += abs(values[k]) * own
        else:
            for k in range(last - first):
                total[k], lost[k] = _accumulate(total[k], lost[k], values[first + k], weight)
                size[k] += abs(values[first + k]) * own


@compiled_in_order
def add_product(x: Array, y: Array, z: Array, digits: Array) -> None:
    """Adds sum x y z to `digits` with no error at all.

    The mantissas are multiplied apart from the exponents, so nothing underflows. Their product is
    the sum of four floats, each of which is cut into whole digits.
    """
    for i in range(len(x)):
        if x[i] != 0 and y[i] != 0 and z[i] != 0:
            (a, e), (b, f), (c, g) = math.frexp(x[i]), math.frexp(y[i]), math.frexp(z[i])
            place, shift = divmod(e + f + g, DIGIT_BITS)
            high, low = _two_product(a * (1 << shift), b)
            for piece in (*_two_product(high, c), *_two_product(low, c)):
                digit = POINT + place
                while piece != 0:
                    whole = np.rint(piece)
                    digits[digit] += np.int64(whole)
                    piece, digit = (piece - whole) * 2.0**DIGIT_BITS, digit - 1


# One compilation then serves vectors of any layout, read-only or not.
_VECTOR = types.Array(types.float64, 1, "A", readonly=True)
for _function, _types in ((dot, [_VECTOR] * 2), (add_product, [*[_VECTOR] * 3, types.int64[::1]])):
    _function.compile(tuple(_types))  # type: ignore[union-attr]
    _function.disable_compile()  # type: ignore[union-attr]
