"""The solvers, and the order in which "auto" tries them."""

from kernelopt.backends import conic, newton, smo
from kernelopt.backends.run import Backend, Run

BACKENDS: dict[str, Backend] = {
    "primal": conic.PRIMAL,
    "dual": conic.DUAL,
    "smo": smo.BACKEND,
    "newton": newton.BACKEND,
}

#: cvxpy takes minutes beyond this many entries, which is too long for a last resort.
_CONIC_ENTRIES = 2000**2


def preference(run: Run) -> list[str]:
    """Backends from the likely fastest to the last resort, whether or not they can take it."""
    if run.solver is not None:
        return ["primal", "dual"]
    form, features = run.form, run.gram.features
    # SMO does well when few terms end up free. With a smooth loss most do.
    order = ["newton", "smo"] if form.loss.smooth else ["smo", "newton"]
    width = len(form.rows) if features is None else min(len(form.rows), features.shape[1])
    return order + ["primal", "dual"] * (len(form.rows) * width <= _CONIC_ENTRIES)
