"""What is to be minimised."""

from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_floats, column_names, frozen
from kernelopt.base.errors import InputError
from kernelopt.base.parts import function_name, is_plain, require_part, set_fields, summands
from kernelopt.base.validation import choice, number
from kernelopt.form import Form
from kernelopt.form.reduction import reduce, total_weight
from kernelopt.gram import GramSource
from kernelopt.kernels.base import Kernel, known_profile, traits
from kernelopt.kernels.learned import Learned
from kernelopt.losses import HardMargin, JointLoss, Loss
from kernelopt.losses.offset_models import EnclosingBall, OffsetModel
from kernelopt.modelling import describe
from kernelopt.modelling.affine import Condition
from kernelopt.modelling.constrained import Constraints, on_source, stated, with_constraints
from kernelopt.modelling.ignored import reduce_joint
from kernelopt.modelling.inputs import Inputs, as_inputs
from kernelopt.modelling.layout import Layout, Placed
from kernelopt.modelling.minimize import Minimize
from kernelopt.modelling.ranges import require_squarable
from kernelopt.modelling.symbolic import Symbolic, refuse_cvxpy
from kernelopt.modelling.targets import checked_targets, checked_weights, two_classes
from kernelopt.modelling.unknowns import Evaluation, ProblemsFunction, Variable
from kernelopt.penalties import NormBall, Penalty, RadialPenalty, SquaredNorm

_SQUARED_NORM = SquaredNorm()
_ARGUMENTS = (
    "X", "y", "kernel", "loss", "penalty", "lam", "C", "sample_weight", "fit_intercept",
    "covariates", "constraints",
)  # fmt: skip
#: What a problem can drop, and derive again from its other fields.
_DERIVED = ("_source", "_form", "_layout")


class Problem:
    """Minimise `sum_i w_i loss(b + (Ka)_i, y_i) + lam * penalty` over b and a.

    It is validated when made, keeps its own copy of the data, and never changes.

    Args:
        X: The inputs: an array, a SciPy sparse matrix, a data frame, or any sequence of objects
            that the kernel takes.
        y: The targets. Classification losses take any two labels, and the larger is +1.
        kernel: From `kernelopt.kernels`.
        loss: From `kernelopt.losses`.
        penalty: From `kernelopt.penalties`.
        lam: The penalty's weight. A norm ball and the hard margin need none. `NuHinge`,
            `OneClass` and `EnclosingBall` fix their own, and ignore `lam` and `C`.
        C: LIBSVM's way to give it: `lam = 1 / (2 C sum(sample_weight))`.
        sample_weight: Weights s of at least 0, with `w = s / sum(s)`.
        fit_intercept: Whether b is free or 0. Novelty losses have rho in its place.
        covariates: Columns, one row per input, whose linear term is added without penalty.
        constraints: A function `g(f, X, y)` that returns constraints on the `Function` f, which
            is b + Ka, without covariates or rho. It gets the training rows that have weight, as a
            data frame if X was one; for a precomputed kernel, with all their columns.

    Attributes:
        lam: The penalty's weight, however it was given.
        C: The same weight as LIBSVM's C.
        classes: The labels for -1 and +1, or None.
        offset_names: What the entries of a solution's `offsets` are.
    """

    y: Array | None
    kernel: Kernel
    loss: Loss
    penalty: Penalty
    lam: float
    C: float
    sample_weight: Array | None
    fit_intercept: bool
    covariates: Array | None
    classes: Array | None
    offset_names: tuple[str, ...]
    constraints: Constraints | None = None
    #: The function on the training rows, and what `constraints` returned, unless that is nothing.
    _stated: tuple[Evaluation, dict[str, Condition]] | None = None
    #: The covariates' names, if they were a data frame.
    _covariate_columns: tuple[str, ...] | None = None
    _inputs: Inputs
    _given: dict[str, float | None]

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        kernel: Kernel,
        loss: Loss,
        penalty: Penalty = _SQUARED_NORM,
        lam: float | None = None,
        C: float | None = None,
        sample_weight: Any = None,
        fit_intercept: bool = True,
        covariates: Any = None,
        constraints: Constraints | None = None,
    ) -> None:
        require_part("kernel", kernel, Kernel, "kernels.Gaussian(0.1) or kernels.from_function(f)")
        require_part("loss", loss, Loss, "losses.Hinge() or losses.from_cvxpy(f)")
        require_part("penalty", penalty, Penalty, "penalties.SquaredNorm()")
        choice("A loss's task", loss.task, ("regression", "classification", "novelty"))
        if isinstance(loss, JointLoss):
            loss._check_width(None)
        if not isinstance(fit_intercept, bool | np.bool_):
            raise InputError(f"fit_intercept must be True or False, got {fit_intercept!r}.")
        if isinstance(kernel, Learned):
            _require_learnable(loss, penalty)
        inputs = as_inputs(X, kernel)
        set_fields(self, _inputs=inputs, _source=inputs.source())
        size = self.X.shape[0]
        if size == 0:
            raise InputError("X has no rows. A problem needs at least one.")
        if sample_weight is not None:
            sample_weight = frozen(checked_weights(sample_weight, size), sample_weight)
        if covariates is not None:
            set_fields(self, _covariate_columns=column_names(covariates))
            covariates = frozen(as_covariates(covariates, size), covariates)
            for index, column in enumerate(covariates.T):
                require_squarable(column, f"covariate {index}")
        weights = np.ones(size) if sample_weight is None else sample_weight
        total = float(total_weight(weights))
        y = None if loss.task == "novelty" else frozen(checked_targets(y, loss, size), y)
        classes = None
        if loss.task == "classification":
            classes = frozen(two_classes(y, weights / total > 0, loss))
        set_fields(self, y=y, classes=classes, sample_weight=sample_weight, covariates=covariates)
        set_fields(self, kernel=kernel, loss=loss, penalty=penalty)
        set_fields(self, fit_intercept=bool(fit_intercept), _given={"lam": lam, "C": C})
        lam, C = lam_and_C(loss, penalty, lam, C, total)
        set_fields(self, lam=lam, C=C)
        if constraints is not None:
            set_fields(self, constraints=constraints, _stated=self._state(constraints, weights))
        offsets = self._form.offsets
        set_fields(self, offset_names=offsets.names[1:] if offsets.has_intercept else offsets.names)
        if traits(kernel).pairwise or (known_profile(kernel) and not traits(kernel).explicit):
            _ = self._source.diagonal  # cheap for these kernels, and where an overflow shows

    @property
    def X(self) -> Rows:
        """The inputs, as the kernel has prepared them."""
        return self._source.rows

    @cached_property
    def _source(self) -> GramSource:
        return self._inputs.source()

    @cached_property
    def _form(self) -> Form:
        return self._reduce() if self._layout is None else self._layout.form

    @cached_property
    def _layout(self) -> Layout | None:
        if self._stated is None:
            return None
        layout = with_constraints(self._reduce(), self.penalty, self.lam, *self._stated)
        return on_source(layout, self._source)

    @property
    def _has_intercept(self) -> bool:
        return self.fit_intercept and self.loss.task != "novelty"

    def _reduce(self) -> Form:
        source, size = self._source, self.X.shape[0]
        weights = np.ones(size) if self.sample_weight is None else self.sample_weight
        if isinstance(self.loss, JointLoss):
            return reduce_joint(
                self.loss, self.penalty, self.lam, targets_of(self), weights, self._has_intercept,
                self.covariates,
            )  # fmt: skip
        return reduce(
            self.loss, self.penalty, self.lam, targets_of(self), weights, self._has_intercept,
            self.covariates, lambda: source.diagonal, centre=self._stated is None,
        )  # fmt: skip

    def _state(
        self, constraints: Constraints, weights: Array
    ) -> tuple[Evaluation, dict[str, Condition]] | None:
        f = ProblemsFunction(self.kernel, fit_intercept=self._has_intercept, name="f")
        f._columns = self._inputs.columns
        rows = slice(None) if weights.all() else np.flatnonzero(weights)
        named = stated(constraints, f, self.X[rows], None if self.y is None else self.y[rows])
        return (Evaluation(f, self.X), named) if named else None

    def replace(self, **changes: Any) -> "Problem":
        """A copy with some arguments changed. A new `lam` or `C` takes the place of either."""
        if unknown := [name for name in changes if name not in _ARGUMENTS]:
            raise InputError(
                f"A Problem has no argument {unknown[0]!r}. It has {', '.join(_ARGUMENTS)}."
            )
        arguments = {name: getattr(self, name) for name in _ARGUMENTS}
        arguments["X"] = Inputs(self._source, None, self._inputs.columns)
        arguments |= {"lam": None, "C": None} if changes.keys() & {"lam", "C"} else self._given
        problem = Problem(**arguments | changes)
        if "covariates" not in changes and self._covariate_columns:
            set_fields(problem, _covariate_columns=self._covariate_columns)
        return problem

    def describe(self) -> str:
        """The primal and the dual as text. A notebook shows the problem itself as LaTeX."""
        return describe.as_text(describe.lines_of_problem(self))

    def _repr_latex_(self) -> str:
        return describe.as_latex(describe.lines_of_problem(self))

    def __repr__(self) -> str:
        weight = f", lam={self.lam:.6g}" if uses_lam(self.loss, self.penalty) else ""
        if self.constraints is not None:
            weight += f", constraints={function_name(self.constraints)}"
        return (
            f"Problem({self.X.shape[0]:,} rows, kernel={self.kernel!r}, loss={self.loss!r}, "
            f"penalty={self.penalty!r}{weight})"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Problem never changes. Use problem.replace({name}=...).")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("A Problem never changes.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _DERIVED}

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple):  # release 0.1.0 stored the arguments and the columns
            state, columns = vars(Problem(**state[0])), state[1]
            state["_inputs"] = state["_inputs"]._replace(columns=columns)
        set_fields(self, **state)
        for value in (*state.values(), self._inputs.whole.rows):
            if isinstance(value, np.ndarray):
                value.flags.writeable = False


def _require_learnable(loss: Loss, penalty: Penalty) -> None:
    if not isinstance(penalty, RadialPenalty):
        raise InputError(
            f"A Learned kernel needs a penalty on the norm, but {penalty!r} is on the "
            "coefficients. Use penalties.SquaredNorm(); with p=1 it leaves out whole kernels."
        )
    if isinstance(loss, EnclosingBall):
        raise InputError(
            "An enclosing ball's targets would change with a Learned kernel's weights. Use "
            "losses.OneClass(nu), which is the same model where k(x, x) is constant."
        )


def form_of(problem: Problem | Minimize) -> Form:
    """The standard form to which it reduces. With `source_of`, it is all that a solver reads."""
    return problem._form


def source_of(problem: Problem | Minimize) -> GramSource:
    """Its kernel and rows, with the work that has been done on them."""
    return problem._source if (layout := layout_of(problem)) is None else layout.source


def layout_of(problem: Problem | Minimize) -> Layout | None:
    """Where its named things are in its form; None for a `Problem` with no constraints."""
    return getattr(problem, "_layout", None)


def plain_layout(problem: Problem) -> Layout:
    """A layout for one that has no constraints, and so none of its own."""
    form, source, first = problem._form, problem._source, int(problem._form.offsets.has_intercept)
    f = ProblemsFunction(problem.kernel, fit_intercept=problem._has_intercept)
    placed = Placed(f, source, slice(0, form.size), first - 1, columns_of(problem))
    free = {n: (Variable(), np.array([j])) for j, n in enumerate(problem.offset_names, first)}
    return Layout(form, source, {"f": placed}, free, {})


def plain_form(problem: Problem) -> Form:
    """Its form without any constraints, whose rows are the training rows."""
    return problem._form if layout_of(problem) is None else problem._reduce()


def unconstrained(problem: Problem) -> Problem:
    return problem if problem.constraints is None else problem.replace(constraints=None)


def share_source(problem: Problem, source: GramSource) -> bool:
    """Whether this is its source. One with constraints adopts any that is equal to its own."""
    if problem._layout is not None:
        set_fields(problem, _layout=on_source(problem._layout, source))
    return source_of(problem) is source


def require_one_function(problem: Any, user: str) -> None:
    if isinstance(problem, Minimize):
        raise InputError(
            f"{user} needs a Problem, but got {problem!r}, which has no one set of rows or lam to "
            "vary. Build and solve it in a loop, with warm_start; or, for one function and one "
            "loss, write Problem(..., constraints=g)."
        )
    require_problem(problem)


def require_problem(problem: Any) -> None:
    refuse_cvxpy(problem)
    if isinstance(problem, Symbolic):
        raise InputError(f"{problem!r:.80} is no problem yet. Write Minimize(objective).")
    if not isinstance(problem, Minimize):
        require_part("problem", problem, Problem, "Problem(X, y, kernel=..., loss=..., C=1)")


def drop_derived(problem: Problem) -> Problem:
    """Frees its rows and form until they are next needed, as k classes would hold X k - 1 times."""
    for name in _DERIVED:
        vars(problem).pop(name, None)
    return problem


def targets_of(problem: Problem) -> Array:
    """y as the loss sees it: -1 and +1 for the classes, and zeros if there is none."""
    if problem.y is None:
        return np.zeros(problem.X.shape[0])
    if problem.classes is None:
        return problem.y
    return np.where(problem.y == problem.classes[1], 1.0, -1.0)


def columns_of(problem: Problem) -> tuple[str, ...] | None:
    """The names of X's columns, if it was a data frame."""
    return problem._inputs.columns


def is_given_by_C(problem: Problem) -> bool:
    """Whether it is C, and not lam, that stays fixed when the sample weights change."""
    return problem._given["C"] is not None


def as_covariates(covariates: Any, size: int) -> Array:
    """A matrix with a row for each input; a vector is one column."""
    matrix = as_floats(covariates, "covariates")
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or len(matrix) != size:
        raise InputError(
            f"covariates has shape {matrix.shape}, but X has {size} rows. Give a row for each."
        )
    return matrix


def uses_lam(loss: Loss, penalty: Penalty) -> bool:
    """Whether the model depends on lam."""
    if is_plain(loss, HardMargin) or (isinstance(loss, OffsetModel) and loss._lam is not None):
        return False
    return not all(is_plain(part, NormBall) for _, part in summands(penalty).terms)


def lam_and_C(loss: Loss, penalty: Penalty, lam: Any, C: Any, total: float) -> tuple[float, float]:
    """Both, from whichever was given, for sample weights that add up to `total`."""
    lam = _penalty_weight(loss, penalty, lam, C, total)
    if C is None or lam != 0.5 / C / total:
        C = 0.5 / lam / total
    return lam, float(C)


def _penalty_weight(loss: Loss, penalty: Penalty, lam: Any, C: Any, total: float) -> float:
    if lam is not None and C is not None:
        raise InputError(f"Give lam or C, not both: got lam={lam!r} and C={C!r}.")
    if C is not None:
        lam = number(f"lam, from C={C!r},", 0.5 / number("C", C, above=0) / total, above=0)
    elif lam is not None:
        lam = number("lam", lam, above=0)
    if isinstance(loss, OffsetModel) and loss._lam is not None:
        if penalty != _SQUARED_NORM:
            raise InputError(
                f"{loss!r} is defined with the squared norm, but the penalty is {penalty!r}. "
                "Leave `penalty` out; nu sets the trade-off."
            )
        return loss._lam
    if lam is not None:
        return lam
    if not uses_lam(loss, penalty):
        return 0.5
    raise InputError(
        f"{loss!r} with {penalty!r} needs the penalty's weight. Give lam (try 1e-3) or C (try 1)."
    )
