"""By how much a model may miss an equality, or an inequality that has no room.

A violation that is allowed is charged only at the rate of its multiplier, and that is 0 if the
constraint can be ignored. So the allowance must stay far below anything that matters to the model,
however large its intercept, its targets or its norm. Below, l_i is sqrt(k(x_i, x_i)).
"""

import numpy as np

from kernelopt.base.arrays import EPS, Array
from kernelopt.certificate.products import LEAST_LENGTH, Product
from kernelopt.form import Form
from kernelopt.form.limits import LAST_DIGITS, TOLERANCE

#: The most that a function's part of the allowance may be, as a share of how its values vary.
_OF_RANGE = 1e-6


def limit_sizes(form: Form, product: Product, offsets: Array, diagonal: Array) -> Array:
    """|A| |f| + |B| |c| + |target|, where each |f(x_i)| is at most |f| l_i."""
    return _sizes(form, _per_row(form, _norms(product)) * _lengths(diagonal), offsets)


def allowed_violations(form: Form, product: Product, offsets: Array, diagonal: Array) -> Array:
    """`TOLERANCE` of the bounds |f| l_i, and the `LAST_DIGITS` of the terms as they are.

    That bound can be far above every value, as for a linear kernel on columns of unlike scales.
    The range of f(x_i) / l_i, which is in the units of |f| for derivatives too, then takes over.
    """
    values, lengths = product.values.high, _lengths(diagonal)
    ranges = _ranges(form, values / lengths)
    shares = np.minimum(TOLERANCE * _norms(product), _OF_RANGE * ranges)
    bounds = _per_row(form, shares / LAST_DIGITS) * lengths
    return LAST_DIGITS * _sizes(form, bounds + np.abs(values), offsets)


def evaluation_noise(form: Form, product: Product, diagonal: Array) -> Array:
    """About how far float64 may move each limit when the model is evaluated; see `gram.cancelling`.

    It matters where large coefficients cancel. Beyond a share of the range, sums get more digits.
    """
    lengths = _lengths(diagonal)
    sums = [np.abs(product.coef[span]) @ lengths[span] for _, span in form.costs]
    most = _OF_RANGE * _ranges(form, product.values.high / lengths)
    shares = np.minimum(2 * EPS * np.array(sums), most)
    return form.map.magnitude(_per_row(form, shares) * lengths)[form.limit_span]


def _sizes(form: Form, values: Array, offsets: Array) -> Array:
    span = form.limit_span
    sizes = form.map.magnitude(values)[span]
    sizes += np.abs(offsets) @ np.abs(form.offsets.columns[:, span])
    return np.nan_to_num(sizes + np.abs(form.blocks[-1].targets[:, 0]), posinf=0)


def _norms(product: Product) -> Array:
    return np.sqrt(np.maximum(product.square.value, 0))


def _lengths(diagonal: Array) -> Array:
    return np.sqrt(np.abs(diagonal)) + LEAST_LENGTH


def _ranges(form: Form, values: Array) -> Array:
    return np.array([np.ptp(values[span]) for _, span in form.costs])


def _per_row(form: Form, each: Array) -> Array:
    """From a number for each function."""
    return np.repeat(each, [span.stop - span.start for _, span in form.costs])
