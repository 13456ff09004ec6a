"""Whether a matrix is symmetric and positive semi-definite, up to the rounding of its entries.

K is PSD exactly when S = K_ij / sqrt(K_ii K_jj) is, and S stays the same when a row and its column
are scaled. So it is S that is judged, and no row's size can hide a fault in another. If every
entry of S is off by at most e, then v'Sv is off by at most e |v|_1^2 <= e n |v|^2. Hence the test:
S + e n I must have a Cholesky factor.

A small entry may be what cancellation left of large terms, with an error to match. A matrix that
fails is therefore tried once more, with the two concessions of `_scales`.

Digits may also have been lost where nothing shows it: in float32 before a last step in float64, or
in expanding |x - z|^2 far from zero. Such errors are many and have both signs, which a fault in a
formula or in a few entries has not. A matrix that still fails passes if its faults are like that,
and small; see `_noise_tolerances`.
"""

from dataclasses import dataclass, replace

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.base.errors import InputError
from kernelopt.kernels.cubic import factor_in_place, mirrored_tiles


@dataclass(frozen=True)
class _Precision:
    """What is allowed to values that were computed in one floating-point type.

    Attributes:
        error: That of an entry, relative to its two diagonal entries.
        terms: The size of what may have cancelled in a small row, relative to the median row.
        limit: The greatest tolerance that such a row gets, relative to its own diagonal entry.
        underflow: Smaller values have lost digits.
    """

    error: float
    terms: float
    limit: float
    underflow: float


FLOAT32_ERROR = 16 * float(np.finfo(np.float32).eps)
_FLOAT64 = _Precision(1024 * EPS, 1e-2, 1e-7, float(np.finfo(np.float64).tiny))
_FLOAT32 = _Precision(FLOAT32_ERROR, 1e-1, 1e-3, float(np.finfo(np.float32).tiny))
#: A few entries may be off by this many times the error that is allowed to all at once.
_OUTLIER = 16
#: The rounding errors in one row are within this factor of each other, unless they are zero.
_ALIKE = 1024
#: The most noise in an entry, relative to its two diagonal entries.
_NOISE = 1e-4
#: Noise has at least this many faults within a factor `_CROWDED` of the worst.
_CROWD, _CROWDED = 3, 30
#: A small matrix has too few faults to tell. An eigenvalue this faint passes for noise without.
_FAINT = 5e-7
#: A row of nothing but noise is at most this share of the median row, and has a diagonal entry
#: of at least the second share of its largest. A row that is scaled by s has s for both.
_VANISHED, _OWN_SHARE = 1e-6, 1e-5
#: A witness is sought among at least this many leading rows.
_WITNESS_ROWS = 1000
#: Scaled entries are cut off here, lest they overflow. Any beyond 1 is a fault already.
_HUGE = 1e100


@dataclass(frozen=True)
class Definiteness:
    """The outcome of the test.

    Attributes:
        witness: If the matrix failed, a negative v'Kv and the unit vector v, on leading rows.
        tolerance: If it passed, S has no eigenvalue below minus this.
        origin: Rows for which `tolerance` is relative to the median row; see `_origin`.
        rounding: If it passed only at less than float64's precision, the tolerance of an ordinary
            row; otherwise 0.
        concession: The most that was then added to a small row's diagonal entry, beyond that.
    """

    witness: tuple[float, Array] | None
    tolerance: float = 0.0
    origin: tuple[int, ...] = ()
    rounding: float = 0.0
    concession: float = 0.0


def looks_float32(matrix: Array) -> bool:
    """Whether the entries were rounded to float32.

    Small whole numbers are exact in any type. So are short binary fractions, such as 3/8, in which
    rounding would have left the last byte non-zero.
    """
    with np.errstate(over="ignore"):
        if not all(np.array_equal(part, part.astype(np.float32)) for part in (matrix[:1], matrix)):
            return False
    rounded = matrix.astype(np.float32)
    long = rounded[rounded.view(np.uint32).astype(np.uint8) != 0]
    return bool(np.any((np.abs(long) >= 2**24) | (long != np.rint(long))))


def looks_printed(matrix: Array) -> bool:
    """Whether the entries were rounded to between five and ten decimal digits, as in a text file.

    Whole numbers below a million, and a few long ones among short ones, are taken to be exact.
    """

    def have_at_most(digits: int, sizes: Array) -> Array:
        shifted = sizes * 10.0 ** (digits - 1 - np.floor(np.log10(sizes)))
        return np.abs(shifted - np.rint(shifted)) <= 8 * EPS * shifted

    long = np.zeros(0)
    for row in matrix:
        sizes = np.abs(row[np.abs(row) > 1e-290])
        if not have_at_most(10, sizes).all():
            return False
        if len(long) < _CROWD:
            inexact = (sizes >= 1e6) | (sizes != np.rint(sizes))
            long = np.union1d(long, sizes[inexact & ~have_at_most(4, sizes)])
    return len(long) >= _CROWD


def looks_rounded(matrix: Array) -> bool:
    """Whether the entries show that they have about the precision of float32."""
    return looks_float32(matrix) or looks_printed(matrix)


def median_size(sizes: Array) -> float:
    """The lower median of the sizes that are not zero, which one large row cannot raise."""
    positive = sizes[sizes > 0]
    return float(np.quantile(positive, 0.5, method="lower")) if len(positive) else 0.0


def _origin(matrix: Array, precision: _Precision) -> Index:
    """The least row and its copies, if cancellation has left it no size of its own.

    That is the row of a point at the mean of a centred Gram matrix. It is recognised in two ways:

    - All its entries are rounding errors. It is then a row of zeros, to rounding. Such errors are
      alike in size, whereas a row scaled by a small s has s off the diagonal and s^2 on it.
    - Every row sums to zero, to rounding. The point is then minus the sum of the others, so the
      matrix is PSD if the rest of it is.

    Either way the other rows decide, and they keep their own scales. An error must be small beside
    the median row and also beside the row where it lies, and only one point is excused, so a fault
    between two small rows is still found.
    """
    diagonal, none = np.diagonal(matrix), np.zeros(0, np.intp)
    candidates = np.flatnonzero(matrix.any(axis=1))
    if len(candidates) < 3:
        return none
    least = candidates[np.argmin(diagonal[candidates])]
    median = float(np.quantile(np.abs(diagonal[candidates]), 0.5, method="lower"))
    noise, row, own = precision.error * median, matrix[least], abs(diagonal[least])
    copies = np.flatnonzero((diagonal == diagonal[least]) & (row == diagonal[least]))
    copies = np.array([i for i in copies if np.abs(matrix[i] - row).max() <= noise], np.intp)
    beside = np.abs(np.delete(row, copies))
    if own > min(precision.terms * median, _OUTLIER * beside.max(initial=0)):
        return none
    limits = precision.limit * np.delete(diagonal, copies)
    alike = own == 0 or own >= beside.max() / _ALIKE
    vanishes = alike and np.all(beside <= np.minimum(noise, limits))
    sums, summed_noise = np.abs(matrix.sum(axis=1)), noise * len(matrix)
    centred = sums.max() <= summed_noise and np.all(np.delete(sums, copies) <= limits)
    return copies if vanishes or centred else none


def _vanished(matrix: Array) -> Index:
    """Rows of which cancellation has left only noise, as a posterior's at its observed points.

    They are tiny beside the median row. Unlike rows that were scaled down, they have entries
    against the ordinary rows that are no larger than their own diagonal entry is, roughly.
    """
    diagonal = np.abs(np.diagonal(matrix))
    tiny = _VANISHED * median_size(diagonal)
    small = np.flatnonzero(diagonal <= tiny)
    entries = np.maximum(np.abs(matrix[small]), np.abs(matrix[:, small].T))
    largest, own = entries.max(axis=1), diagonal[small]
    noisy = (largest <= tiny) & ((own == 0) | (own >= _OWN_SHARE * largest))
    beside = np.count_nonzero(entries[np.ix_(noisy, diagonal > tiny)])
    return small[noisy] if beside >= _CROWD else small[:0]


def _sizeless(matrix: Array, precision: _Precision) -> Index:
    """The rows that have no size of their own to be judged by."""
    return np.union1d(_origin(matrix, precision), _vanished(matrix))


def _scales(sizes: Array, origin: Index, tolerance: float, precision: _Precision) -> Array:
    """The sizes of the rows, with two concessions to cancellation.

    A small row counts as `precision.terms` of the median row, but only as far as keeps its
    tolerance within `precision.limit` of its own size: a deeper fault is found however large the
    others are. The rows of `origin` have no such limit.
    """
    floor = precision.terms * median_size(sizes)
    with np.errstate(over="ignore"):
        scales = np.maximum(sizes, np.minimum(floor, sizes * (precision.limit / tolerance)))
    scales[origin] = np.maximum(sizes[origin], floor)
    return np.maximum(scales, precision.underflow)


def _scaled(matrix: Array, scales: Array) -> Array:
    lengths = np.sqrt(scales)
    with np.errstate(over="ignore"):
        scaled = matrix / lengths
        scaled /= lengths[:, None]
    return np.clip(scaled, -_HUGE, _HUGE, out=scaled)


def _row_sizes(matrix: Array) -> Array:
    """|K_ii|, or the size of a row's other entries where they show that to be no measure of it.

    In a PSD matrix K_ij^2 / K_jj <= K_ii, so these are its diagonal. In one of distances, whose
    diagonal is zero, they are the rows' median entries.
    """
    diagonal = np.abs(np.diagonal(matrix))
    sizes = diagonal.copy()
    for i, row in enumerate(matrix):
        entries = np.abs(row)
        shares = np.divide(entries, diagonal, out=np.ones(len(row)), where=entries < diagonal)
        sizes[i] = max(sizes[i], median_size(entries * shares))
    return sizes


def _skew(matrix: Array, precision: _Precision) -> tuple[Array, bool]:
    """K - K' on the first scales that excuse it, and whether any do."""
    allowed = _OUTLIER * precision.error

    def excess(scales: Array) -> Array:
        return _scaled(matrix - matrix.T, np.maximum(scales, precision.underflow))

    if _is_noise(skew := excess(np.abs(np.diagonal(matrix))), allowed):
        return skew, True
    del skew  # the check has room for only three copies of the matrix
    # An eigenvalue's tolerance grows with n, and one entry's does not: it gets the whole median.
    sizes, origin = _row_sizes(matrix), _sizeless(matrix, precision)
    scales = _scales(sizes, origin, allowed, replace(precision, terms=1.0))
    sizes[origin] = scales[origin]
    noisy = _is_noise(excess(sizes), allowed)
    skew = excess(scales)
    return skew, noisy or skew.max() <= allowed


def _is_noise(errors: Array, allowed: float) -> bool:
    """Whether the worst of these scaled errors is allowed, or faint, or small and one of many."""
    worst = errors.max()
    if worst <= max(allowed, _OUTLIER * _FAINT):
        return True
    return bool(worst <= _OUTLIER * _NOISE and np.sum(errors > worst / _CROWDED) >= _CROWD)


def require_symmetric(kernel: object, matrix: Array, subset: Index, float32: bool) -> float:
    """Raises unless the asymmetry is rounding. Gives its size, or 0 if float64 explains it.

    That is a bound on the norm of N = (S - S') / 2. Its singular values come in equal pairs, so
    none is above |N|_F / sqrt(2).
    """
    if all(np.array_equal(*pair) for pair in mirrored_tiles(matrix)):
        return 0.0
    skew, excused = _skew(matrix, _FLOAT32 if float32 else _FLOAT64)
    i, j = np.unravel_index(np.argmax(skew), matrix.shape)
    if not excused:
        raise InputError(
            f"{kernel!r} is not symmetric: it gives {matrix[j, i]:.12g} for rows {subset[i]} and "
            f"{subset[j]}, but {matrix[i, j]:.12g} the other way round. Use (K + K.T) / 2."
        )
    return float(np.linalg.norm(skew)) / 8**0.5 if skew[i, j] > _OUTLIER * _FLOAT64.error else 0.0


def definiteness(matrix: Array, *, float32: bool) -> Definiteness:
    """Tests a matrix's symmetric part; `float32` says whether its values may be float32."""
    sizes, tolerance = np.abs(np.diagonal(matrix)), _FLOAT64.error * len(matrix)
    if _breakdown(matrix, np.maximum(sizes, _FLOAT64.underflow), tolerance) is None:
        return Definiteness(None, tolerance)
    precision = _FLOAT32 if float32 else _FLOAT64
    origin, own = _sizeless(matrix, precision), np.maximum(sizes, precision.underflow)

    def passed(scales: Array, tolerance: float, *, rounded: bool) -> Definiteness:
        greatest = float(np.delete(scales / own, origin).max(initial=1))
        rounding = tolerance if rounded else 0.0
        concession = rounding * float(np.max(scales - sizes))
        return Definiteness(
            None, tolerance * greatest, tuple(origin.tolist()), rounding, concession
        )

    for tolerance in _float32_tolerances(matrix) if float32 else [_FLOAT64.error * len(matrix)]:
        scales = _scales(sizes, origin, tolerance, precision)
        if (vector := _breakdown(matrix, scales, tolerance)) is None:
            return passed(scales, tolerance, rounded=float32)
        # A direction on few rows has a small |v|_1, and rounding explains that much less of it.
        size = len(vector)
        square = vector @ _scaled(matrix[:size, :size], scales[:size]) @ vector
        if square < -_OUTLIER * precision.error * np.abs(vector).sum() ** 2:
            break
    assert vector is not None
    size = min(len(matrix), max(2 * len(vector), _WITNESS_ROWS))
    bare, most = own.copy(), 2 * _NOISE * len(matrix) ** 0.5
    bare[origin] = scales[origin]
    if _breakdown(matrix, bare, most) is None:
        for each in (bare, scales):  # noise is in proportion to the entries, or the same in all
            for noise in _noise_tolerances(_scaled(matrix[:size, :size], each[:size]), len(matrix)):
                if noise <= most and _breakdown(matrix, each, noise) is None:
                    return passed(each, noise, rounded=True)
    return Definiteness(_witness(matrix[:size, :size], scales[:size], tolerance))


def negative_direction(kernel: object, matrix: Array, subset: Index) -> tuple[float, Array] | None:
    """A negative v'Kv beyond rounding, and its unit v. It raises if the matrix is not symmetric."""
    float32 = looks_rounded(matrix)
    require_symmetric(kernel, matrix, subset, float32)
    return definiteness(matrix, float32=float32).witness


def _float32_tolerances(matrix: Array) -> list[float]:
    """Rising tolerances for float32, where e n alone would pass -0.02 at 10,000 rows.

    Errors of e times each entry move an eigenvalue by at most e |S|_F, and errors of e with random
    signs by about 2 e sqrt(n) <= 2 e |S|_F. The last tolerance covers both.
    """
    scaled = _scaled(matrix, np.maximum(np.abs(np.diagonal(matrix)), _FLOAT32.underflow))
    last = _FLOAT32.error * min(len(matrix), max(1, 4 * float(np.linalg.norm(scaled))))
    return [last / share for share in (512, 64, 8) if last / share >= _FLOAT32.error] + [last]


def _noise_tolerances(leading: Array, size: int) -> list[float]:
    """Rising tolerances for S of this `size`, if the faults of its `leading` rows are noise.

    Independent errors of e spread the eigenvalues that would be zero over +-2 e sqrt(n). So the
    lowest has others near it, and as many lie as far above zero. A fault in one direction has no
    such neighbours, and a diagonal that is too small has none above zero.
    """
    values = np.linalg.eigvalsh(leading / 2 + leading.T / 2)
    depth = -values[0]
    below = np.count_nonzero(values < -depth / _CROWDED)
    above = np.count_nonzero((values > depth / _CROWDED) & (values < 2 * depth))
    is_crowded = below >= _CROWD and 2 * above >= below
    is_faint = 0 < depth <= _FAINT and below <= 2 * (above + _CROWD)
    if not (is_crowded or is_faint):
        return []
    return [1.1 * depth, 4 * depth * size / len(leading)]


def _breakdown(matrix: Array, scales: Array, tolerance: float) -> Array | None:
    """None if S + tolerance I has a Cholesky factor, or else a direction in which it has none.

    Cholesky stops at the first leading block [[A, b], [b', c]] whose pivot c - b'A^-1 b is not
    positive. That pivot is the block's quadratic form at (-A^-1 b, 1).
    """
    from scipy.linalg import cho_solve

    shifted = _scaled(matrix, 2 * np.minimum(scales, np.finfo(float).max / 2))
    for tile, mirror in mirrored_tiles(shifted):
        tile[:] = mirror[:] = tile + mirror
    shifted[np.diag_indices_from(shifted)] += tolerance
    factor = np.asfortranarray(shifted.T)
    size = factor_in_place(factor)
    # Some builds of LAPACK carry on past a pivot that is NaN.
    undefined = np.flatnonzero(np.isnan(np.diagonal(factor)[: size or None]))
    if len(undefined):
        size = undefined[0] + 1
    if size == 0:
        return None
    if size == 1:
        return np.ones(1)
    last = size - 1
    column = factor[last, :last]  # the triangle that LAPACK leaves alone
    vector = np.append(-cho_solve((factor[:last, :last], False), column, check_finite=False), 1)
    return vector / np.abs(vector).max()


def _witness(matrix: Array, scales: Array, tolerance: float) -> tuple[float, Array]:
    """The lowest eigenvector, or that of S if large rows drown it."""
    from scipy.linalg import eigh

    leading = matrix / 2
    leading += leading.T
    values, vectors = eigh(leading, subset_by_index=(0, 0))
    vector = vectors[:, 0]
    if values[0] > -tolerance * scales.max():
        vector = eigh(_scaled(leading, scales), subset_by_index=(0, 0))[1][:, 0] / np.sqrt(scales)
        vector /= np.abs(vector).max()
        vector /= np.linalg.norm(vector)
    return float(vector @ leading @ vector), vector
