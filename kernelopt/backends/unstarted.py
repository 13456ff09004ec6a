"""What can be said of a problem when the time is up before its kernel is ready.

At f = 0 the objective does not depend on the kernel. Nor does the dual objective at a point with
A'u = 0, which is the form's `neutral` point. So both are judged with the kernel K = 0 in its place.
That dual objective is a bound if the true kernel is PSD, or if the penalty does not need it to be.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernelopt.backends.improve import improved
from kernelopt.certificate import Verdict, judge_of
from kernelopt.certificate.dual import DualPoint
from kernelopt.certificate.joint import weakest
from kernelopt.form import Form
from kernelopt.gram import Gram, GramSource
from kernelopt.gram.blocks import BlockGram
from kernelopt.gram.joint import JointGram, JointSource
from kernelopt.gram.psd import Evidence
from kernelopt.kernels.base import Kernel, traits
from kernelopt.kernels.vector import Linear
from kernelopt.numerics.ball import Ball
from kernelopt.runtime.resources import Resources


def _evidence(form: Form, kernel: Kernel) -> Evidence:
    if not form.cost.radial:
        return Evidence("unneeded")
    if traits(kernel).psd:
        return Evidence("construction", traits(kernel).assumptions)
    return Evidence("unchecked", ("nothing is proved, as the kernel was not checked",))


def zero_verdict(form: Form, kernels: Sequence[Kernel], tol: float) -> Verdict:
    """The verdict on f = 0 with the best offsets. It never evaluates the kernel."""
    evidence, zero = weakest([_evidence(form, kernel) for kernel in kernels]), form.zero()
    sources = [GramSource(Linear(), np.zeros((part.size, 1))) for part in form.by_function()]
    resources = Resources(n_jobs=1)
    grams: list[Gram] = [BlockGram(s.kernel, s.rows, s.diagonal, resources) for s in sources]
    if len(sources) > 1:
        sources, grams = [JointSource(sources)], [JointGram(grams, resources)]
    judge = judge_of(form, sources[0], grams[0], tol, evidence)
    primal = improved(judge, zero.coef, zero.offsets)
    if form.neutral is not None:
        verdict = judge.bound(primal, form.neutral, form.weights * form.neutral)
        if np.array_equal(verdict.dual.v, form.neutral):
            return verdict
    infinite = np.full(len(zero.dual), np.inf)
    no_bound = DualPoint(zero.dual, infinite, 0.0, Ball(math.inf), Ball(-math.inf), 0.0, math.inf)
    verdict = judge.compare(primal, no_bound)
    if any(block.on_diagonal for block in form.blocks):  # its targets' rounding is not known
        return replace(verdict, certificate=replace(verdict.certificate, upper_bound=math.inf))
    return verdict
