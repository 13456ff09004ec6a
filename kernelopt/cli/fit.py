"""`kernelopt fit`."""

import argparse
import contextlib
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelopt.base.errors import NotCertifiedWarning
from kernelopt.cli import advice, destination, inputs, output, scores
from kernelopt.cli.libsvm import export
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
    plan = make_plan(options)
    advice.of_features(plan)
    return finish(plan, options, {})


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
        "first_index": plan.data.layout.first_index,
        "time": seconds,
        "model": destination.save(model, plan.data, result["certified"], options),
    }
    result["score"] = None
    if worst.status not in _ADVICE:  # a run that was told to stop does no more
        with contextlib.suppress(KeyboardInterrupt):
            result["score"] = _training_score(model, plan, options.n_jobs)
            advice.of_gram(worst.problem, options)
    if options.json:
        output.print_json(result | extra)
    else:
        output.print_report(result, certificates, _account(result, options.model_format))
    if not result["certified"]:
        output.note(f"not certified. {result['message']}")
    return 0 if result["certified"] else 1


def _training_score(model: Any, plan: Plan, n_jobs: int | None) -> dict[str, Any]:
    predicted = inputs.call(model, "predict", plan.saved()[0], n_jobs)
    if plan.y is None:
        return {"inliers": int(np.sum(predicted > 0)), "rows": len(predicted)}
    return scores.score(predicted, plan.y, output.classes_of(model))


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


def _account(result: dict[str, Any], model_format: str | None) -> list[tuple[str, str]]:
    is_marked = not result["certified"] and model_format != "libsvm"  # which has no place for it
    mark = ", marked as not certified" if is_marked else ""
    rows = [(name, f"{result[name]}") for name in ("features", "target") if result[name]]
    if result["first_index"] is not None:
        rows.append(("first index", f"{result['first_index']}"))
    return [
        *rows,
        ("status", result["status"]),
        ("backend", result["backend"]),
        ("support", f"{result['support']:,} of {result['rows']:,} rows"),
        *([("training score", scores.text(result["score"]))] if result["score"] else []),
        ("time", f"{result['time']:.3g} s"),
        ("saved", f"{result['model']}{mark}" if result["model"] else "no; -o MODEL saves it"),
    ]


def _calibrate(model: Any, *, wanted: bool) -> None:
    """Saving would do it with five more fits, unless they are done or given up here."""
    if wanted and weakest(output.solutions_of(model)).status not in _ADVICE:
        with contextlib.suppress(KeyboardInterrupt):
            if model._sigmoids is not None:
                return
    if wanted:
        output.note("it was cut short, so the model has no calibrated probabilities.")
    del model._calibration


def _train(plan: Plan, options: argparse.Namespace, start: Solution | None) -> Any:
    X, settings = plan.saved()
    limits = running(options) | {"tol": options.tol}
    limits["time_limit"] = getattr(options, "time_limit", None)
    if plan.several_classes or plan.classifier:
        from kernelopt.estimators import KernelClassifier

        model = KernelClassifier(**settings, **plan.classifier, **limits)
        try:
            model.fit(X, plan.y, plan.weights)
        except KeyboardInterrupt:
            if not hasattr(model, "solutions_"):
                raise
        _calibrate(model, wanted=options.probabilities)
        return model
    problem = Problem(X, plan.y, sample_weight=plan.weights, **settings)
    try:
        found = solve(problem, warm_start=start, **limits)
        is_libsvm = options.model_format == "libsvm"
        return export.sharpened(found, problem, limits) if is_libsvm else found
    except KeyboardInterrupt as interrupt:
        output.note("interrupted; judging the best model so far. Ctrl-C again gives it up.")
        if (solution := getattr(interrupt, "solution", None)) is None:
            raise
        return solution
