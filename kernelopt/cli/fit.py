"""`kernelopt fit`."""

import argparse
import dataclasses
import time
import warnings
from collections.abc import Sequence
from typing import Any

from kernelopt.base.errors import NotCertifiedWarning
from kernelopt.cli import destination, inputs, output
from kernelopt.cli.plan import Plan, make_plan
from kernelopt.cli.syntax import as_options
from kernelopt.modelling.problem import Problem
from kernelopt.solution import Solution, Status
from kernelopt.solving import solve

_ADVICE = {
    Status.TIME_LIMIT: "The time limit was reached. Raise --time-limit or --tol.",
    Status.INTERRUPTED: "It was interrupted, and the model is the best so far.",
}


def run(options: argparse.Namespace) -> int:
    return finish(make_plan(options), options, {})


def running(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("backend", "memory", "n_jobs", "progress")}


def finish(
    plan: Plan, options: argparse.Namespace, extra: dict[str, Any], start: Solution | None = None
) -> int:
    """Fits, saves and reports. `extra` is added to the JSON."""
    started = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotCertifiedWarning)
        model = _train(plan, options, start)
    seconds, solutions = time.perf_counter() - started, output.solutions_of(model)
    certificates = output.certificates_of(model)
    worst = weakest(solutions)
    result = output.report(model, certificates, plan.data.X.shape[0])
    result |= {
        "status": worst.status.value,
        "message": _ADVICE.get(worst.status, as_options(worst.message)),
        "backend": ", ".join(sorted({solution.backend for solution in solutions})),
        "features": plan.data.layout.width,
        "target": plan.data.layout.target,
        "support": support_size(model),
        "time": seconds,
        "model": destination.save(model, plan.data.layout, result["certified"], options),
    }
    if options.json:
        output.print_json(result | extra)
    else:
        output.print_report(result, certificates, _account(result))
    if not result["certified"]:
        output.note(f"not certified. {result['message']}")
    return 0 if result["certified"] else 1


def support_size(model: Any) -> int:
    """How many training rows the model uses. Each pair of classes numbers its rows apart."""
    if isinstance(model, Solution):
        return len(model.support)
    return len(model._expansions.support)


def weakest(solutions: Sequence[Solution]) -> Solution:
    return max(
        solutions,
        key=lambda s: (s.status != Status.OPTIMAL, s.status in _ADVICE, s.certificate.relative_gap),
    )


def _account(result: dict[str, Any]) -> list[tuple[str, str]]:
    mark = "" if result["certified"] else ", marked as not certified"
    rows = [(name, f"{result[name]}") for name in ("features", "target") if result[name]]
    return [
        *rows,
        ("status", result["status"]),
        ("backend", result["backend"]),
        ("support", f"{result['support']:,} of {result['rows']:,} rows"),
        ("time", f"{result['time']:.3g} s"),
        ("saved", f"{result['model']}{mark}" if result["model"] else "no; -o MODEL saves it"),
    ]


def _train(plan: Plan, options: argparse.Namespace, start: Solution | None) -> Any:
    settings, X = dict(plan.settings), inputs.named(plan.data.X, plan.data.layout.columns)
    if plan.scaling is not None:
        settings["kernel"] = dataclasses.replace(plan.scaling, kernel=settings["kernel"])
    limits = running(options) | {"tol": options.tol}
    limits["time_limit"] = getattr(options, "time_limit", None)
    if plan.several_classes:
        from kernelopt.estimators import KernelClassifier

        model = KernelClassifier(**settings, **limits)
        try:
            model.fit(X, plan.y)
        except KeyboardInterrupt:
            if not hasattr(model, "solutions_"):
                raise
        del model._calibration  # or saving would fit five more times, for probabilities
        return model
    problem = Problem(X, plan.y, **settings)
    try:
        return solve(problem, warm_start=start, **limits)
    except KeyboardInterrupt as interrupt:
        output.note("interrupted; judging the best model so far. Ctrl-C again gives it up.")
        if (solution := getattr(interrupt, "solution", None)) is None:
            raise
        return solution
