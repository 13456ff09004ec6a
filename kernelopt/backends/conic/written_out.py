"""A problem with a `Learned` kernel as one cvxpy program, with a function for each kernel."""

from dataclasses import replace

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.lazy import sparse
from kernelopt.form import Candidate, Form
from kernelopt.form.maps import SparseMap
from kernelopt.gram.joint import JointGram
from kernelopt.gram.learned import LearnedGram
from kernelopt.numerics.norms import norm
from kernelopt.penalties.algebra import Sum
from kernelopt.penalties.bound import RadialCost
from kernelopt.penalties.separate import Group, SeparateCosts

#: A solver leaves a function that is not needed with less than this share of the largest norm.
_NEGLIGIBLE = 1e-6


def written_out(form: Form, gram: LearnedGram) -> tuple[Form, JointGram]:
    ((cost, _),), count, size = form.costs, len(gram.parts), form.size
    matrix = sparse.eye_array(size, format="csr")[form.rows] if form.is_selection else form.matrix
    spans = [slice(m * size, (m + 1) * size) for m in range(count)]
    groups = [Group(cost, np.arange(count), np.ones(count), gram.kernel._q)]
    form = replace(
        form, map=SparseMap(sparse.hstack([matrix] * count, format="csr")),
        cost=SeparateCosts([RadialCost(Sum(()), 1.0)] * count, spans, groups),
        functions=tuple(map(str, range(count))),
    )  # fmt: skip
    return form, JointGram(gram.parts, gram.resources)


def tied(answer: Candidate, form: Form, gram: LearnedGram) -> tuple[Array, Candidate]:
    """Weights, and the same sum of functions in the space of their kernel.

    At the weights r_m^(2 - q), scaled to unit p-norm, its norm there is at most the q-norm of r.
    """
    coefs, used = answer.coef.reshape(len(gram.parts), -1), form.used_rows
    values = np.array([part.times(a) for part, a in zip(gram.parts, coefs, strict=True)])
    r = np.sqrt(np.maximum((coefs * values).sum(axis=1), 0))
    weights = np.where(r >= _NEGLIGIBLE * r.max(), r, 0) ** (2 - gram.kernel._q)
    weights = weights / norm(weights, gram.kernel.p) if r.any() else gram.kernel._equal_weights
    found = np.linalg.lstsq(gram.at(weights)[1].square(used), values.sum(axis=0)[used], 1e-13)[0]
    return weights, replace(answer, coef=np.bincount(used, found, form.size))
