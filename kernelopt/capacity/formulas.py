"""The formulas of learning theory that take numbers and no data."""

import math

from kernelopt.base.errors import InputError
from kernelopt.base.lazy import special
from kernelopt.base.validation import integer, number

#: Keeps a solver's last digits from raising a whole ratio by one. It is safe: shattering h points
#: takes R^2 / rho^2 >= (h - 1) (1 - 1 / h^2), which is at least 3/4 above h - 2.
_WHOLE = 1e-3
#: Up to this many points, Cover's sum is done in whole numbers and so rounded only once.
_EXACT_POINTS = 10_000


def vc_dimension_bound(radius: float, margin: float, *, dimension: int | None = None) -> int:
    """`ceil(radius^2 / margin^2) + 1`: the most points of a ball that a margin can shatter.

    The ceiling is needed: lines shatter an equilateral triangle with `radius^2 / margin^2` = 16/9.

    Args:
        radius: Of a ball in feature space that holds the points.
        margin: The least distance from a point to the hyperplane. It may be infinite.
        dimension: Of the feature space, if finite. The result is then at most `dimension + 1`.
    """
    radius = number("radius", radius, at_least=0)
    ratio = 0.0 if margin == math.inf else radius / number("margin", margin, above=0)
    square = ratio * ratio
    if dimension is not None:
        square = min(square, integer("dimension", dimension, at_least=0))
    return math.ceil(number("radius^2 / margin^2", square) - _WHOLE) + 1


def fat_shattering_bound(radius: float, norm: float, scale: float) -> int:
    """`ceil((radius norm / scale)^2) + 1`: a bound on the fat-shattering dimension.

    It is the most points at which functions `b + f` can be made to lie `scale` above or below
    given levels, in every pattern. This is the capacity of a regression.

    Args:
        radius: Of a ball in feature space that holds the points.
        norm: The largest `|f|` allowed.
        scale: The distance from the levels, in the units of the decision values.
    """
    norm, scale = number("norm", norm, at_least=0), number("scale", scale, above=0)
    # Half the difference of the functions for two opposite patterns separates with this margin.
    return vc_dimension_bound(radius, scale / norm if norm else math.inf)


def vc_confidence(h: float, n: int, delta: float = 0.05) -> float:
    """`sqrt((h (ln(2n/h) + 1) + ln(4/delta)) / n)`, for `h < n`.

    With probability `1 - delta` over n independent rows, no classifier in a class of VC dimension
    h has an error rate on new rows that exceeds its training error by more than this. A value of
    1 or more says nothing.

    Raises:
        ValueError: If `h >= n`, where the formula does not apply.
    """
    h, n = number("h", h, above=0), integer("n", n, at_least=1)
    delta = number("delta", delta, above=0, below=1)
    if h >= n:
        raise InputError(
            f"The VC bound does not apply unless h < n, got h={h:g} and n={n}. "
            "Use more rows, or a class of smaller capacity."
        )
    return math.sqrt((h * (math.log(2 * n / h) + 1) + math.log(4 / delta)) / n)


def cover_probability(n: int, dimension: int) -> float:
    """The share of the labellings of n points that a hyperplane through the origin separates.

    For points in general position it is `2^(1-n) sum_{k < dimension} C(n-1, k)`: 1 up to
    `n = dimension`, and one half at `n = 2 dimension`. An intercept adds one to the dimension.
    """
    n, dimension = integer("n", n, at_least=1), integer("dimension", dimension, at_least=1)
    if n <= dimension:
        return 1.0
    if n > _EXACT_POINTS:
        return float(special.betainc(n - dimension, dimension, 0.5))
    total, term = 0, 1
    for k in range(dimension):
        total, term = total + term, term * (n - 1 - k) // (k + 1)
    return total / (1 << (n - 1))
