"""An optimum of zero has no relative gap, so its bounds may differ by a small absolute slack.

That is the one exception to `tol`, and so is hedged: the bounds must allow zero, the model must be
of the kind that attains it, and the slack shrinks with the problem's scale but never grows.
"""

import numpy as np

from kernelopt.base.arrays import EPS
from kernelopt.certificate.primal import PrimalPoint
from kernelopt.form import Form
from kernelopt.gram import Gram, GramSource
from kernelopt.kernels.rows import same_rows
from kernelopt.numerics.ball import UNDERFLOW, Ball

#: The slack of a problem whose scale is 1 or more; and the share of a prediction that is rounding.
_SLACK = 1024 * EPS


def zero_slack(
    form: Form, source: GramSource, gram: Gram, primal: PrimalPoint, lower: float, upper: float
) -> float | None:
    """The slack within which these heights show an optimum of zero, or None if they do not."""
    size = max(abs(upper), abs(upper - lower))
    if not (size <= _SLACK and lower <= UNDERFLOW and upper >= -UNDERFLOW):
        return None
    if form.is_general and form.offsets.prices.any():
        return None
    if form.neutral is None and form.offsets.prices.any():
        scale = _scale_of_margins(form, source, gram)
    elif primal.penalty == 0 and _fits_perfectly(form, primal):
        scale = _scale_of_losses(form)
    else:
        return None
    slack = _SLACK * min(scale, 1.0) + UNDERFLOW
    return slack if size <= slack else None


def _fits_perfectly(form: Form, primal: PrimalPoint) -> bool:
    """Whether moving the predictions by their last digits could explain all of the objective.

    A loss that only approaches its floor, as the logistic does, is excused.
    """
    p = primal.predictions
    near = Ball(p, _SLACK * (np.abs(p) + form.loss.unit) + 4 * EPS * abs(form.origin))
    explained = np.sum(form.weights * form.loss.enclose(near).error)
    return bool(abs(primal.objective) <= explained + UNDERFLOW) or form.loss.never_least()


def _scale_of_losses(form: Form) -> float:
    """The greatest loss of predicting zero, or one unit more or less; 1 if none is above zero."""
    trials = (np.full(len(form.weights), steps * form.loss.unit) for steps in (-1, 0, 1))
    heights = (form.mean(abs(form.loss.enclose(Ball(p)))).lower for p in trials)
    return max(0.0, *heights) or 1.0


def _scale_of_margins(form: Form, source: GramSource, gram: Gram) -> float:
    """A nu model has no targets. Its optimum is at most (sum |u|)^2 d^2 / (4 lam) from zero.

    Here d is a distance in feature space, less its rounding. If all the rows are the same there is
    none, and their length stands in.
    """
    rows, ridge = form.used_rows, form.cost.ridge or np.inf
    squares = gram.diagonal[rows]
    if same_rows(source.encoded[rows], source.encoded[rows[:1].repeat(len(rows))]):
        square = squares[0]
    else:
        distances = squares + squares[0] - 2 * gram.strip(rows).block(rows[:1])[0]
        square = np.max(distances - _SLACK * (squares + squares[0]), initial=0)
    return float(np.abs(form.offsets.prices).max() ** 2 * square / (4 * ridge))
