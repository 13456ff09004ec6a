"""The solvers, and the order in which "auto" tries them."""

from kernelopt.backends import conic, first_order, newton, smo
from kernelopt.backends.newton.features import factors_hessian
from kernelopt.backends.newton.subspace import suits_subspace
from kernelopt.backends.run import Backend, Run
from kernelopt.gram.features import FeatureGram

BACKENDS: dict[str, Backend] = {
    "primal": conic.PRIMAL,
    "dual": conic.DUAL,
    "smo": smo.BACKEND,
    "newton": newton.BACKEND,
    "cutting_plane": first_order.CUTTING_PLANE,
    "sgd": first_order.SGD,
}

#: Up to this many terms of a smooth loss, a few exact Newton steps cost next to nothing.
#: A kernel whose diagonal varies, such as a polynomial, tends to be the kind on which SMO crawls.
_FEW_TERMS, _SOME_TERMS = 500, 4000
#: So does any kernel once C k(x, x) is this large.
_STIFF = 1e4
#: Among this many terms, and this many for each row, as of pairs, SMO moves too few at a time.
_MANY_TERMS, _CROWDED = 30_000, 8
#: cvxpy takes minutes beyond this many entries, which is too long for a last resort.
_CONIC_ENTRIES = 2000**2


def preference(run: Run) -> list[str]:
    """Backends from the likely fastest to the last resort, whether or not they can take it.

    `newton` gives way early to cvxpy, and so gets a last turn, from the best point of all.
    """
    if run.solver is not None:
        return ["primal", "dual"]
    form, gram = run.form, run.gram
    if form.is_coupled:
        small = len(form.rows) * len(form.used_rows) <= _CONIC_ENTRIES / 16
        return ["newton", "primal"] if small else ["newton"]
    if form.is_general:
        small = len(form.rows) * len(form.used_rows) <= _CONIC_ENTRIES
        crowded = len(form.rows) > max(_MANY_TERMS, _CROWDED * len(form.used_rows))
        newton_first = form.loss.smooth or crowded
        order = ["newton", "smo"] if newton_first else ["smo", "newton"]
        return order + (["primal", "dual"] if small else [])
    largest, ridge = gram.diagonal.max(), form.cost.ridge
    stiff = ridge is not None and largest >= _STIFF * 2 * ridge * len(form.rows)
    few = _SOME_TERMS if stiff or gram.diagonal.min() < largest else _FEW_TERMS
    newton_first = (form.loss.smooth and len(form.rows) <= few) or suits_subspace(run)
    if run.prefers_features and isinstance(gram, FeatureGram):
        newton_first = not smo.has_cheap_steps(run) or (form.loss.smooth and factors_hessian(gram))
    order = ["newton", "smo"] if newton_first else ["smo", "newton"]
    if run.goal.violation is not None and not form.has_constraints:
        order = ["newton"]  # SMO has had its turn
    width = len(form.rows) if gram.features is None else min(len(form.rows), gram.features.shape[1])
    if len(form.rows) * width <= _CONIC_ENTRIES:
        order += ["primal", "dual", "newton"]
    return order
