"""What can be said of a problem when the time is up before its kernel is ready.

At f = 0 the objective does not depend on the kernel. Nor does the dual objective at a point with
A'u = 0, which is the form's `neutral` point. So both are judged with the kernel K = 0 in its place.
That dual objective is a bound if the true kernel is PSD, or if the penalty does not need it to be.
"""

import math
from dataclasses import replace

import numpy as np

from kernelopt.backends.improve import improved
from kernelopt.certificate import Judge, Verdict
from kernelopt.certificate.dual import DualPoint
from kernelopt.form import Form
from kernelopt.gram import GramSource
from kernelopt.gram.blocks import BlockGram
from kernelopt.gram.psd import Evidence
from kernelopt.kernels.base import Kernel, traits
from kernelopt.kernels.vector import Linear
from kernelopt.numerics.ball import Ball
from kernelopt.runtime.resources import Resources


def zero_verdict(form: Form, kernel: Kernel, tol: float) -> Verdict:
    """The verdict on f = 0 with the best offsets. It never evaluates the kernel."""
    if not form.cost.radial:
        evidence = Evidence("unneeded")
    elif traits(kernel).psd:
        evidence = Evidence("construction", traits(kernel).assumptions)
    else:
        evidence = Evidence("unchecked", ("nothing is proved, as the kernel was not checked",))
    source, zero = GramSource(Linear(), np.zeros((form.size, 1))), form.zero()
    gram = BlockGram(source.kernel, source.rows, source.diagonal, Resources(n_jobs=1))
    judge = Judge(form, source, gram, tol, evidence)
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
