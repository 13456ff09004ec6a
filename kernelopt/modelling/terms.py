"""Risks as blocks of terms: those of the objective, and those that are bounded."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.form.blocks import Block
from kernelopt.form.caps import Cap
from kernelopt.modelling.affine import Affine, Combination, Condition
from kernelopt.modelling.objectives import Risk, RiskBound, as_weight
from kernelopt.modelling.unknowns import Evaluation, Variable


class Terms(NamedTuple):
    """A block of losses on an expression without its constant, with weights `counts` / total."""

    block: Block
    predictions: Affine
    counts: Array


def part_of(expression: Affine, *kinds: type) -> Affine:
    """With its leaves of these kinds alone."""
    terms = {leaf: matrix for leaf, matrix in expression._terms.items() if isinstance(leaf, kinds)}
    return Combination(terms, expression.shape, expression._rounded)


def terms_of_risks(risks: Sequence[Risk], total: Fraction) -> tuple[list[Terms], bool]:
    """Their terms, and whether any of the counts is rounded."""
    terms, rounded = [], any(risk.rounded for risk in risks)
    for risk in risks:
        as_weight(risk.factor)
        (block, predictions, counts), ratio = risk.terms(), risk.factor * total
        rounded |= ratio != 1 and not (float(ratio) == ratio and (counts == 1).all())
        block = block.shifted(predictions._constant)
        terms.append(
            Terms(block, part_of(predictions, Evaluation, Variable), counts * float(ratio))
        )
    return terms, rounded


def with_caps(
    terms: Sequence[Terms], total: Fraction, constraints: Mapping[str, Condition]
) -> tuple[list[Terms], tuple[Cap, ...], bool]:
    """The objective's terms and then the caps'; the caps; and whether their weights are rounded.

    Each cap is scaled by a power of two, to weigh about as much as the objective's risks. Its
    counts are later multiplied by a multiplier, which is exact only if they are powers of two.
    """
    terms, caps, rounded = list(terms), [], False
    wanted = sum(each.counts.sum() for each in terms) or float(total)
    for name, bound in constraints.items():
        if not isinstance(bound, RiskBound):
            continue
        own, inexact = terms_of_risks(bound.risks, 1 / bound.risks[0].factor)
        if hard := [each.block.loss for each in own if each.block.is_constraint]:
            raise InputError(
                f"{name} bounds {hard[0]!r}, which is 0 or infinite. Write that as a constraint "
                "of its own, such as y * f(X) >= 1."
            )
        counts, start = np.hstack([each.counts for each in own]), sum(len(t.counts) for t in terms)
        scale = 2.0 ** round(math.log2(wanted) - math.log2(counts.sum()))
        unit = Fraction(scale) / (total * bound.risks[0].factor)
        span = slice(start, start + len(counts))
        as_weight(abs(unit * bound.bound) or Fraction(1))
        caps.append(Cap(name, span, unit * bound.bound, as_weight(unit)))
        terms += [each._replace(counts=scale * each.counts) for each in own]
        rounded |= inexact or not (np.frexp(counts)[0] == 0.5).all()
    return terms, tuple(caps), rounded
