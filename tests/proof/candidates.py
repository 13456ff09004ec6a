"""Models and dual points to certify: near an optimum at every distance, and wild."""

from typing import NamedTuple

import numpy as np

_LARGEST = 1e300


class Candidate(NamedTuple):
    coef: np.ndarray
    intercept: float
    offsets: np.ndarray
    dual: np.ndarray | None


def draw(random, starts, has_intercept):
    """A description and a candidate, made from one of the named good candidates in `starts`."""
    origin = random.choice(list(starts))
    coef, intercept, offsets, dual = starts[origin]
    free = np.append(intercept, offsets)
    model = random.choice(
        ["same", "perturbed", "scaled", "shifted", "one entry", "zero", "cancelling", "wild"],
        p=[0.25, 0.25, 0.12, 0.1, 0.08, 0.04, 0.06, 0.1],
    )
    size = _size(random)
    if model == "perturbed":
        coef, free = _perturbed(random, coef, size), _perturbed(random, free, size)
    elif model == "scaled":
        coef, free = coef * (1 + size), free * (1 + size * random.integers(2))
    elif model == "shifted":
        free = free + size * random.normal(size=len(free)) * random.choice([1, _largest(free)])
    elif model == "one entry":
        coef = coef.copy()
        coef[random.integers(len(coef))] += size * _largest(coef)
    elif model == "zero":
        coef, free = 0 * coef, free * random.integers(2)
    elif model == "cancelling":  # a move that a flat kernel hardly sees
        move = random.normal(size=len(coef))
        coef = coef + (move - move.mean()) * _largest(coef) * 10 ** random.uniform(-6, 14)
    elif model == "wild":
        coef, free = (_wild(random, x) if random.random() < 0.7 else x for x in (coef, free))
    how, dual = _draw_dual(random, dual)
    coef, free = _finite(coef), _finite(free)
    candidate = Candidate(coef, float(free[0]) if has_intercept else 0.0, free[1:], dual)
    return f"{origin}, model {model}, dual {how}", candidate


def _draw_dual(random, dual):
    """Most of these break a constraint, in a way that would raise the dual objective if let be."""
    how = random.choice(
        ["same", "perturbed", "scaled", "shifted", "one side", "zero", "wild", "absent"],
        p=[0.35, 0.15, 0.17, 0.12, 0.08, 0.02, 0.1, 0.01],
    )
    size = _size(random)
    if how == "absent":
        return how, None
    if how == "perturbed":
        dual = _perturbed(random, dual, size)
    elif how == "scaled":
        dual = dual * (1 + size)
    elif how == "shifted":
        dual = dual + size * _largest(dual)
    elif how == "one side":
        dual = dual * (1 + abs(size) * (dual * size > 0))
    elif how == "zero":
        dual = 0 * dual
    elif how == "wild":
        dual = _wild(random, dual)
    return how, _finite(dual)


def draw_multipliers(random, values):
    """Those of the bounds on risks: the same, near them, or wild and of either sign."""
    if len(values) == 0 or (chance := random.random()) < 0.6:
        return values
    return _perturbed(random, values, _size(random)) if chance < 0.85 else _wild(random, values)


def draw_weights(random, values):
    """Those of a Learned kernel: the same, near them, with one left out or put in, or scaled."""
    how = random.choice(["same", "perturbed", "one entry", "scaled"], p=[0.5, 0.2, 0.15, 0.15])
    weights, size = values.copy(), _size(random)
    if how == "perturbed":
        weights = np.abs(_perturbed(random, values, size))
    elif how == "one entry":
        weights[random.integers(len(values))] = abs(size) * random.integers(2)
    elif how == "scaled":
        weights *= np.exp(size)
    return how, weights if weights.any() else values


def _size(random):
    return random.choice([-1, 1]) * 10 ** random.uniform(-16.5, 0.5)


def _largest(values):
    return np.abs(values).max() or 1.0


def _perturbed(random, values, size):
    scale = np.abs(values) if random.random() < 0.7 else _largest(values)
    return values + size * scale * random.normal(size=len(values))


def _wild(random, values):
    reach = random.choice([3, 12, 30, 300], p=[0.3, 0.4, 0.2, 0.1])
    sizes = 10 ** random.uniform(-reach, reach, size=random.choice([1, len(values)]))
    return sizes * (values if random.random() < 0.3 else random.normal(size=len(values)))


def _finite(values):
    return np.clip(np.nan_to_num(values), -_LARGEST, _LARGEST)
