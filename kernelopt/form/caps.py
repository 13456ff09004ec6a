"""Bounds on risks: sum_t w_t l_t(p_t) <= c over some of a form's terms.

Those terms are no part of the objective. For any multiplier mu >= 0, a model that meets the bound
has an objective of at least P + mu (sum_t w_t l_t - c). That is an ordinary form, with the weights
mu w_t, less the constant mu c. So its dual bounds the optimum too.
"""

from fractions import Fraction
from typing import NamedTuple

#: Smaller multipliers count as this, so that every term keeps a weight.
LEAST_MULTIPLIER = 2.0**-200


class Cap(NamedTuple):
    """One such bound.

    Attributes:
        span: Its terms, which are whole blocks.
        bound: c, exactly, for the form's weights.
        unit: The form's risk over the risk as it was written.
    """

    name: str
    span: slice
    bound: Fraction
    unit: float
