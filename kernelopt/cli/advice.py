"""What would make a model useless, though its certificate says "optimal"."""

import argparse
import re
from unicodedata import normalize

import numpy as np

from kernelopt.base.arrays import Array, is_sparse
from kernelopt.capacity.matrix import degeneracy, sample
from kernelopt.cli.output import note
from kernelopt.cli.plan import Plan
from kernelopt.kernels.base import traits
from kernelopt.modelling.problem import Problem, source_of
from kernelopt.runtime.resources import Resources

#: A feature with this share of the variance leaves the others almost no part in a distance.
_DOMINANT = 0.95
#: Fewer rows than this may be numbered by chance.
_ENOUGH_ROWS = 10
_ID = re.compile(r"(?i:(?<![a-z])id)$|[a-z]I[Dd]$")


def of_features(plan: Plan) -> None:
    """An ID among the features need not show in the Gram matrix, as gamma adapts to it."""
    X, names = plan.features, plan.data.layout.columns
    _of_spellings(plan)
    if is_sparse(X) or X.ndim != 2 or min(X.shape) < 2 or len(X) < _ENOUGH_ROWS:
        return
    if traits(plan.settings["kernel"]).pairwise:
        return
    owners = np.arange(X.shape[1])  # the column from which each feature comes
    if plan.table is not None:
        counts = [len(known) or 1 for known in plan.table.categories]
        owners = np.repeat(np.arange(len(counts)), counts)

    def title(feature: int | np.integer) -> str:
        return f"column {names[owners[feature]]!r}" if names else f"feature {owners[feature] + 1}"

    for feature in np.flatnonzero(X[0] != X[1]):
        if _is_numbering(X[:, feature], names[owners[feature]] if names else ""):
            note(f"warning: {title(feature)} numbers the rows. If it is an ID, --ignore it.")
    with np.errstate(all="ignore"):
        variances = X.var(axis=0)
        shares = variances / variances.sum()
    if plan.scaling is None and shares.max() > _DOMINANT and np.count_nonzero(variances) > 1:
        note(
            f"warning: {title(shares.argmax())} has {min(shares.max(), 0.999):.1%} of all the "
            "variance, so the kernel sees little else. Give --scale standard, or --ignore it."
        )


def _of_spellings(plan: Plan) -> None:
    """Labels and categories are taken as they are spelt."""
    labels = np.unique(plan.y).tolist() if plan.y is not None and plan.y.dtype.kind == "U" else []
    for values in (labels, *(plan.table.categories if plan.table else ())):
        seen: dict[str, str] = {}
        for value in values:
            if (
                twin := seen.setdefault(normalize("NFKC", value).casefold().rstrip("."), value)
            ) != value:
                note(f"warning: {value!r} and {twin!r} count as different. Is one mistyped?")
                break


def _is_numbering(values: Array, name: str) -> bool:
    """Whether they are different whole numbers that rise, leave few gaps or are called an ID."""
    first = values[:_ENOUGH_ROWS].tolist()
    if len(set(first)) < len(first) or (values % 1).any() or len(np.unique(values)) < len(values):
        return False
    return bool(_ID.search(name) or (np.diff(values) > 0).all() or np.ptp(values) < 2 * len(values))


def of_gram(problem: Problem, options: argparse.Namespace) -> None:
    """A sample can clear the matrix, but its rows lack neighbours that they have in the whole."""
    source = source_of(problem)
    source = getattr(source, "whole", source)  # that of all the classes
    rows = np.arange(source.rows.shape[0])
    with Resources(options.memory, options.n_jobs) as resources:
        gram = source.gram(resources)
        warning = degeneracy(gram, some := sample(rows))
        if warning and "identity" in warning and len(some) < len(rows):
            warning = degeneracy(gram, rows)
    if warning:
        remedy = "" if options.scale else ", or --scale standard"
        note(f"warning: {warning.replace(', or standardise X', remedy)}")
