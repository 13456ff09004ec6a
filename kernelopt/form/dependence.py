"""Free numbers that the terms cannot tell apart, such as the intercepts of added functions.

If a column of B is exactly a combination of the others, and its price the same combination of
theirs, its number can be held at 0 at no cost. If the price differs, the objective falls without
end. Floating point only suggests the combination: it is checked in rational numbers.

Prices that differ only as rounded ones do, like 1 and three times the float nearest to 1/3, are
taken to agree. The certificate then says so.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import linalg
from kernelopt.form.offsets import INDEPENDENT, Offset

#: Terms have cancelled if they leave this share of their sizes, as in a covariance.
CANCELLED = 1e-11


class Span(NamedTuple):
    """The earliest offsets that span all.

    Attributes:
        runaway: The names of some that lower the objective freely.
        is_exact: Whether no price was merely taken to have cancelled.
    """

    kept: list[int]
    runaway: tuple[str, ...]
    is_exact: bool


def independent(offsets: Sequence[Offset], weights: Array) -> Span:
    columns = np.reshape([each.column for each in offsets], (len(offsets), len(weights)))
    basis = np.empty_like(columns)
    kept: list[int] = []
    runaway: tuple[str, ...] = ()
    is_exact = True
    for j, column in enumerate(columns):
        rest = np.sqrt(weights) * (column / (np.abs(column).max() or 1.0))
        before, earlier = np.linalg.norm(rest), basis[: len(kept)]
        for _ in range(2):  # the second pass removes what rounding left
            rest -= (earlier @ rest) @ earlier
        if (length := np.linalg.norm(rest)) > 10 * INDEPENDENT * before:
            basis[len(kept)] = rest / length
            kept.append(j)
            continue
        shares = combination(columns[kept], column)
        if shares is None:
            raise InputError(
                f"{offsets[j].name} is nearly, but not exactly, a combination of the other free "
                "numbers, so its value is not determined. Drop it; for an intercept, pass "
                "fit_intercept=False."
            )
        prices = [share * Fraction(offsets[kept[i]].price) for i, share in shares.items()]
        left = sum(prices) - Fraction(offsets[j].price)
        is_exact &= left == 0
        if abs(left) > Fraction(CANCELLED) * sum(map(abs, prices)):
            runaway = (*(offsets[kept[i]].name for i in shares), offsets[j].name)
    return Span(kept, runaway, is_exact)


def combination(columns: Array, wanted: Array) -> dict[int, Fraction] | None:
    """The shares that are not 0 in an exact `shares @ columns == wanted`, if there is one."""
    if not wanted.any():
        return {}
    sizes = np.abs(columns).max(axis=1)
    rough = np.linalg.lstsq(columns.T / sizes, wanted / np.abs(wanted).max())[0]
    used = np.flatnonzero(np.abs(rough) > 1e3 * INDEPENDENT)
    table = np.unique(np.c_[columns[used].T, wanted], axis=0)
    guess = np.rint(rough[used] / sizes[used] * np.abs(wanted).max())  # shares are mostly whole
    shares = list(map(Fraction, guess.tolist())) if np.isfinite(guess).all() else None
    if not (shares and _solves(table, shares)):
        shares = _eliminated(table, sizes[used])
        if shares is None or not _solves(table, shares):
            return None
    return {int(i): share for i, share in zip(used, shares, strict=True) if share}


def _solves(table: Array, shares: list[Fraction]) -> bool:
    """Whether these shares of its other columns give its last."""
    return all(
        sum(s * Fraction(x) for s, x in zip(shares, entries, strict=True) if x) == total
        for *entries, total in table.tolist()
    )


def _eliminated(table: Array, sizes: Array) -> list[Fraction] | None:
    """The shares that do so in some independent rows."""
    pivots = linalg.qr((table[:, :-1] / sizes).T, mode="r", pivoting=True)[1][: len(sizes)]
    rows = [list(map(Fraction, row)) for row in table[pivots].tolist()]
    for place in range(len(sizes)):  # Gauss-Jordan elimination
        best = max(range(place, len(rows)), key=lambda i: abs(rows[i][place]), default=None)
        if best is None or not rows[best][place]:
            return None
        rows[place], rows[best] = rows[best], rows[place]
        pivot = rows[place] = [entry / rows[place][place] for entry in rows[place]]
        for row in rows:
            if row is not pivot and (factor := row[place]):
                row[:] = [x - factor * y for x, y in zip(row, pivot, strict=True)]
    return [row[-1] for row in rows]
