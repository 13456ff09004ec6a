"""`kernelopt tune`."""

import argparse
import copy
import dataclasses
import inspect
import re
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from kernelopt import tuning
from kernelopt.base import nested
from kernelopt.base.errors import InputError
from kernelopt.certificate.report import format_table
from kernelopt.cli import advice, fit, syntax
from kernelopt.cli.output import note
from kernelopt.cli.plan import Plan, label_of, make_plan
from kernelopt.estimators import KernelClassifier
from kernelopt.estimators.inputs import own_errors
from kernelopt.losses import Logistic
from kernelopt.modelling.problem import Problem
from kernelopt.tuning.grids import checked_grid, default_grid
from kernelopt.tuning.scoring import for_classes
from kernelopt.tuning.search import refit_tol

#: The gap to which the folds are solved, which is enough to rank them.
_SEARCH_TOL = 1e-4


class _Search(NamedTuple):
    best_params: dict[str, Any]
    best_score: float
    scoring: str
    positive: Any
    table: tuple[dict[str, Any], ...]


def run(options: argparse.Namespace) -> int:
    grid = dict(map(_axis, options.grid))
    if len(grid) < len(options.grid):
        raise InputError("--grid names a parameter twice. List its values once: C=1,10,100")
    plan = make_plan(options)
    advice.of_features(plan)
    y = plan.y
    if plan.several_classes:  # the grid comes from the largest class against the rest
        classes, counts = np.unique(y, return_counts=True)
        y = y == classes[counts.argmax()]
    problem = Problem(plan.scaled(), y, sample_weight=plan.weights, **plan.settings)
    axes = checked_grid(problem, grid) if grid else _unfixed(default_grid(problem), options)
    scoring, positive = _scoring(plan, options)
    how = {"cv": options.cv, "scoring": scoring, "groups": plan.data.aside.get("groups")}
    how |= fit.running(options)
    with own_errors():  # as from a scorer that does not suit the targets
        if plan.several_classes or plan.classifier or _needs_calibration(plan, options.scoring):
            model = KernelClassifier(**plan.settings, **plan.classifier, tol=_SEARCH_TOL)
            found = tuning.tune(model, axes, problem.X, plan.y, sample_weight=plan.weights, **how)
        else:
            found = tuning.tune(problem, axes, tol=_SEARCH_TOL, **how)
    name = options.scoring or found.scoring
    search = _Search(found.best_params, found.best_score, name, positive, found._rows)
    if not options.json:
        _print(search)
    best = dataclasses.replace(plan, settings=_at(plan.settings, search.best_params))
    options.tol = refit_tol(options.tol, options.backend)
    return fit.finish(best, options, search._asdict(), found.solution)


def _needs_calibration(plan: Plan, scoring: str | None) -> bool:
    loss = plan.settings["loss"]
    if scoring not in get_scorer_names() or loss.task != "classification" or loss == Logistic():
        return False
    return get_scorer(scoring)._response_method == "predict_proba"


def _scoring(plan: Plan, options: argparse.Namespace) -> tuple[Any, Any]:
    """The scorer or its name, and the class that it is about, if it is about one."""
    name, positive = options.scoring, None
    if options.positive is not None:
        positive = label_of(options.positive, plan.y, "--positive")
    if plan.settings["loss"].task != "classification" or (name or "f1") not in get_scorer_names():
        return name, None
    scorer, classes = copy.copy(get_scorer(name or "accuracy")), np.unique(plan.y)
    takes_class = "pos_label" in inspect.signature(scorer._score_func).parameters
    if not takes_class or scorer._kwargs.get("average", "binary") != "binary":
        if positive is not None:
            note(f"{name or 'accuracy'} treats the classes alike, so --positive has no effect.")
        return name, None
    if len(classes) == 2:
        if positive is None:
            positive = for_classes(scorer, classes)._kwargs.get("pos_label", 1)
            note(f"{name} takes {positive!r} as the positive class. --positive names another.")
        scorer._kwargs = scorer._kwargs | {"pos_label": positive}
    elif "average" not in scorer._kwargs:  # it scores the decision values of every class
        if positive is not None:
            raise InputError(f"With {len(classes)} classes, {name} takes no --positive.")
        return name, None
    elif positive is None:
        raise InputError(f"{name} is about one class. Give --positive, or --scoring {name}_macro.")
    else:  # the mean over that class alone
        scorer._kwargs = {"labels": [positive], "average": "macro", "pos_label": None}
    return scorer, positive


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
