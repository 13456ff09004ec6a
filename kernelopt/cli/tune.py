"""`kernelopt tune`."""

import argparse
import dataclasses
import itertools
import re
import warnings
from typing import Any, NamedTuple

import numpy as np

from kernelopt import tuning
from kernelopt.base import nested
from kernelopt.base.errors import InputError, NotCertifiedWarning
from kernelopt.certificate.report import format_table
from kernelopt.cli import fit, syntax
from kernelopt.cli.output import note
from kernelopt.cli.plan import Plan, make_plan
from kernelopt.modelling.problem import Problem
from kernelopt.runtime.progress import Progress
from kernelopt.tuning.grids import checked_grid, default_grid, edges
from kernelopt.tuning.results import Outcome, failure, summary
from kernelopt.tuning.scoring import folds_of
from kernelopt.tuning.search import refit_tol

#: The gap to which the folds are solved, which is enough to rank them.
_SEARCH_TOL = 1e-4


class _Search(NamedTuple):
    best_params: dict[str, Any]
    best_score: float
    scoring: str
    table: tuple[dict[str, Any], ...]


def run(options: argparse.Namespace) -> int:
    grid = dict(map(_axis, options.grid))
    if len(grid) < len(options.grid):
        raise InputError("--grid names a parameter twice. List its values once: C=1,10,100")
    plan = make_plan(options)
    y = plan.y
    if plan.several_classes:  # the grid comes from the largest class against the rest
        classes, counts = np.unique(y, return_counts=True)
        y = y == classes[counts.argmax()]
    problem = Problem(plan.scaled(), y, **plan.settings)
    axes = checked_grid(problem, grid) if grid else _unfixed(default_grid(problem), options)
    if plan.several_classes:
        search, start = _search_classes(plan, problem, axes, options), None
    else:
        found = tuning.tune(
            problem, axes, cv=options.cv, scoring=options.scoring, tol=_SEARCH_TOL,
            **fit.running(options),
        )  # fmt: skip
        search = _Search(found.best_params, found.best_score, found.scoring, found._rows)
        start = found.solution
    if not options.json:
        _print(search)
    best = dataclasses.replace(plan, settings=_at(plan.settings, search.best_params))
    options.tol = refit_tol(options.tol, options.backend)
    return fit.finish(best, options, search._asdict(), start)


def _print(search: _Search) -> None:
    def shown(value: Any) -> str:
        return f"{value:.5g}" if isinstance(value, float) else str(value)

    names = [*search.best_params, "score", "std", "support", "status"]
    lines = [names, *([shown(row[name]) for name in names] for row in search.table)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.rjust, line, widths)))
    best = search.best_params | {search.scoring: search.best_score}
    print(format_table("\nBest point", [(name, shown(x)) for name, x in best.items()]), flush=True)


def _axis(text: str) -> tuple[str, list[Any]]:
    name, equals, values = (piece.strip() for piece in text.partition("="))
    if not (equals and values):
        raise InputError(f"--grid {text} is not NAME=V1,V2. Write it as --grid C=1,10,100")
    items = syntax.split(values, ",")
    if name in ("kernel", "loss", "penalty"):
        return name, [syntax.parse_part(name, item) for item in items]
    return name, [syntax.parse_value(item) for item in items]


def _unfixed(grid: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """The default grid, without what the options give a value."""

    def is_fixed(name: str) -> bool:
        owner, _, field = name.partition("__")
        if not field:
            return options.C is not None or options.lam is not None
        return bool(
            re.search(rf"(?i)\b({field.replace('_', '.?')}|sigma) *=", vars(options)[owner] or "")
        )

    return {name: values for name, values in grid.items() if not is_fixed(name)}


def _at(settings: dict[str, Any], point: dict[str, Any]) -> dict[str, Any]:
    cleared = {"C": None, "lam": None} if point.keys() & {"C", "lam"} else {}
    parts = {name: settings[name] for name in ("kernel", "loss", "penalty")}
    return settings | cleared | nested.updated(parts, point)


def _search_classes(
    plan: Plan, problem: Problem, axes: dict[str, Any], options: argparse.Namespace
) -> _Search:
    """`tuning.tune` takes one problem, and several classes are many: scikit-learn scores them."""
    from sklearn.metrics import get_scorer
    from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit

    from kernelopt.estimators import KernelClassifier

    X, y, cv, scoring = problem.X, plan.y, options.cv, options.scoring or "accuracy"
    folds_of(problem, cv, None)  # checks --cv
    try:
        scorer = get_scorer(scoring)
        if cv > 1:
            splitter = StratifiedKFold(cv, shuffle=True, random_state=0)
        else:
            splitter = StratifiedShuffleSplit(1, test_size=cv, random_state=0)
        folds = list(splitter.split(y, y))
    except ValueError as error:
        raise InputError(f"--cv {cv} with --scoring {scoring}: {error}") from None
    limits: dict[str, Any] = fit.running(options) | {"tol": _SEARCH_TOL, "progress": False}

    def validate(point: dict[str, Any], train: Any, test: Any) -> Outcome:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", NotCertifiedWarning)  # the table has the status
                model = KernelClassifier(**_at(plan.settings, point), **limits)
                score = scorer(model.fit(X[train], y[train]), X[test], y[test])
        except ValueError as error:
            return failure(error)
        worst, seconds = fit.weakest(model.solutions_), sum(s.time for s in model.solutions_)
        gap, support = worst.certificate.relative_gap, fit.support_size(model)
        return Outcome(score, support, gap, seconds, worst.status, worst.message)

    points = [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]
    rows = []
    with Progress(options.progress) as line:
        for number, point in enumerate(points, 1):
            line.update(f"grid point {number} of {len(points)}")
            rows.append(point | summary([validate(point, *fold) for fold in folds]))
    scores = np.array([row["score"] for row in rows])
    if np.isnan(scores).all():
        raise InputError(f"No grid point could be scored. For the first: {rows[0]['note']}")
    if faulty := [row["note"] for row in rows if row["status"] != "optimal"]:
        note(f"warning: {len(faulty)} grid points failed or are not certified. {faulty[0]}")
    best = points[int(np.nanargmax(scores))]
    if found := edges(axes, best):
        note(f"warning: The best point is on the grid's edge: {', and '.join(found)}.")
    return _Search(best, float(np.nanmax(scores)), scoring, tuple(rows))
