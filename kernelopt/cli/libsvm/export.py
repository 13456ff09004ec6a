"""A fitted model in LIBSVM's layout, and beforehand whether LIBSVM has such a model."""

import argparse
from typing import Any

import numpy as np

from kernelopt import kernels, losses, penalties
from kernelopt.base.arrays import EPS, Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import sparse
from kernelopt.cli import syntax
from kernelopt.cli.libsvm.file import KERNELS, LARGEST_INT, LOSSES, ModelFile, as_text, pair_index
from kernelopt.cli.output import note
from kernelopt.cli.readers import Dataset
from kernelopt.modelling.problem import Problem
from kernelopt.solution import Solution, model_of
from kernelopt.solving import solve
from kernelopt.storage.files import atomic_writer

#: The hard margin is a C-SVC whose C is never reached, and the absolute loss has a tube of width 0.
_TYPES = {kind: name for name, kind in LOSSES.items()}
_TYPES |= {losses.HardMargin: "c_svc", losses.Absolute: "epsilon_svr"}
_KINDS = {
    "kernel": [kind for kind, _ in KERNELS.values()],
    "loss": list(_TYPES),
    "penalty": [penalties.SquaredNorm],
}
#: The share of a one-class objective that may go to keep its boundary rows inliers.
_BOUNDARY_COST = 1e-7
#: Rounding in a prediction is worth a warning from this share of the margin or the targets' range.
_ROUNDING = 1e-3


def _refusal(reason: str, remedy: str) -> InputError:
    return InputError(f"a LIBSVM model {reason}. {remedy}, or leave out --model-format libsvm.")


def require_plain_options(options: argparse.Namespace) -> None:
    """Raises for what the options alone show."""
    if options.output is None:
        raise InputError("--model-format libsvm needs a file to write. Add -o MODEL.")
    if options.scale:
        raise _refusal("cannot hold --scale", "Scale the files first, as svm-scale does")
    for name in ("categorical", "impute"):
        if vars(options)[name] not in (None, []):
            raise _refusal(f"cannot hold --{name}", "Do that to the files first")


def require_machine(settings: dict[str, Any], y: Array | None, options: argparse.Namespace) -> None:
    """Raises unless LIBSVM has this model, and every other that `tune` may choose."""
    axes = (text.partition("=") for text in vars(options).get("grid", ()))
    grid = {name.strip(): values for name, _, values in axes}
    for family, kinds in _KINDS.items():
        parts = [settings[family]]
        if family in grid:
            parts = [syntax.parse_part(family, text) for text in syntax.split(grid[family], ",")]
        if others := [part for part in parts if type(part) not in kinds]:
            if family == "loss":
                kinds = [kind for kind in kinds if kind.task == others[0].task]
            names = " or ".join(syntax.usage(kind).partition(":")[0] for kind in kinds)
            raise _refusal(f"cannot have the {family} {others[0]!r}", f"Give --{family} {names}")
    if y is None or settings["loss"].task != "classification":
        return
    classes = np.unique(y).tolist()
    if odd := [x for x in classes if isinstance(x, str) or x % 1 or abs(x) > LARGEST_INT]:
        reason = f"has whole numbers below 2^31 for labels, and this data has {odd[0]!r:.50}"
        raise _refusal(reason, "Number the classes")
    if len(classes) > 2 and (options.lam is not None or "lam" in grid):
        raise _refusal("has one C for all pairs of classes, which one lam is not", "Give C")


def sharpened(solution: Solution, problem: Problem, limits: dict[str, Any]) -> Solution:
    """A one-class model is solved further, so that its boundary is thin enough to be written."""
    if problem.loss.task != "novelty" or not solution.certificate.certified:
        return solution
    closer: dict[str, Any] = limits | {"tol": min(limits["tol"], _BOUNDARY_COST / 1000)}
    if limits["time_limit"] is not None:
        closer["time_limit"] = max(0.0, limits["time_limit"] - solution.time)
    found = solve(problem, warm_start=solution, **closer)
    return found if found.certificate.certified else solution


def write(model: Any, data: Dataset, path: str) -> None:
    laid_out = _in_layout(model, data)
    with atomic_writer(path) as stream:
        stream.write(as_text(laid_out).encode())
    if _cancels(laid_out, data):
        note(
            f"warning: the terms of {path}'s predictions cancel beyond float64's digits, so "
            "LIBSVM's programs will predict wrongly with it. Centre and scale the features."
        )
    if len(laid_out.rho) > 1:
        note(f"{path} predicts by votes, which matters only where no class wins all its pairs.")
    if data.layout.first_index is None:
        note(f"{path} holds no column names: its indices count the features in order, from 1.")


def _cancels(model: ModelFile, data: Dataset) -> bool:
    """kernelopt sums such terms with more care than svm-predict does."""
    if model.is_precomputed or len(model.owners) == 0:
        return False
    diagonal = np.abs(model.kernel.diagonal(model.vectors))
    unit = np.ptp(np.asarray(data.y)) if model.task == "regression" else 1.0
    return bool(EPS * (np.abs(model.functions) @ diagonal).max() > _ROUNDING * unit)


def _in_layout(model: Any, data: Dataset) -> ModelFile:
    first = model if isinstance(model, Solution) else model.solutions_[0]
    svm_type, kernel = _TYPES[type(first.problem.loss)], first.problem.kernel
    if isinstance(model, Solution):
        support, functions, shifts = _one_function(model, data)
        classes, sigmoids = model.problem.classes, None
    else:
        found, sigmoids = model._expansions, model._sigmoids
        support, functions, shifts = found.support, found.coef * found.scales, found.shifts
        classes = model.classes_[model._scheme.present]
    if classes is None:
        owners, coef = np.zeros(len(support), np.intp), functions.toarray().T
        return ModelFile(
            svm_type, kernel, _vectors(kernel, data, support), coef, -shifts, None, owners
        )
    y = np.asarray(data.y)
    labels = _label_order(y[np.isin(y, classes)])
    places = np.argsort(labels)  # of the sorted classes, in the file
    earlier, later = places[np.array(np.triu_indices(len(labels), 1))]
    # Here a function is positive for the later of its sorted classes, and there for the first.
    signs, order = (
        np.where(later < earlier, 1, -1),
        np.argsort(pair_index(earlier, later, len(labels))),
    )
    owners, entries = places[np.searchsorted(classes, y[support])], sparse.coo_array(functions)
    own = owners[entries.col]
    other = (earlier + later)[entries.row] - own
    coef = np.zeros((len(support), len(labels) - 1))
    coef[entries.col, other - (other > own)] = signs[entries.row] * entries.data
    if sigmoids is not None:  # from the later class's log-odds a v + b
        sigmoids = np.array([-sigmoids[:, 0], -signs * sigmoids[:, 1]])[:, order]
    by_class = np.lexsort((support, owners))
    return ModelFile(
        svm_type, kernel, _vectors(kernel, data, support[by_class]), coef[by_class],
        (-signs * shifts)[order], labels.astype(int), owners[by_class], sigmoids,
    )  # fmt: skip


def _one_function(solution: Solution, data: Dataset) -> tuple[Index, Any, Array]:
    """Its support, coefficients and intercept, in LIBSVM's units."""
    fitted, loss = model_of(solution), solution.problem.loss
    scale, shift = 1.0, fitted.shift
    if isinstance(loss, losses.OneClass):
        scale = loss.nu * data.aside.get("weight", np.ones(data.X.shape[0])).sum()
        # Rows on the boundary are inliers by the model's threshold. LIBSVM has none, so rho is
        # lowered instead, which raises the objective by at most nu times as much.
        affordable = _BOUNDARY_COST * abs(solution.certificate.primal_objective) / loss.nu
        shift += min(-fitted.threshold, affordable)
    elif isinstance(loss, losses.NuHinge) and solution.offsets[0] > 0:
        scale = 1 / solution.offsets[0]
    coef = sparse.csr_array(scale * fitted.expansion.coef[None])
    return fitted.expansion.support, coef, np.array([scale * shift])


def _label_order(y: Array) -> Array:
    """svm-train's: by their first rows, but with +1 before -1."""
    classes, firsts = np.unique(y, return_index=True)
    return classes[::-1] if classes.tolist() == [-1, 1] else classes[np.argsort(firsts)]


def _vectors(kernel: kernels.Kernel, data: Dataset, support: Index) -> Any:
    """With the indices that the data file has."""
    if isinstance(kernel, kernels.Precomputed):
        serials = np.array(data.layout.serials or range(1, data.X.shape[0] + 1), float)
        return sparse.csr_array(serials[support, None])
    rows, first = sparse.csr_array(data.X[support]), int(data.layout.first_index != 0)
    shape = len(support), rows.shape[1] + first
    return sparse.csr_array((rows.data, rows.indices + first, rows.indptr), shape)
