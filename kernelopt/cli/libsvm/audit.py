"""The certificates of a LIBSVM model, for a problem that is given or openly inferred."""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from kernelopt import losses
from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.validation import listed
from kernelopt.certificate import Certificate
from kernelopt.cli import inputs, output, plan, syntax
from kernelopt.cli.libsvm import inferring, support
from kernelopt.cli.libsvm.file import LOSSES, ModelFile
from kernelopt.cli.libsvm.machine import Machine, read_for_model
from kernelopt.cli.readers import Dataset
from kernelopt.estimators.classifier import class_factors
from kernelopt.modelling.problem import Problem
from kernelopt.svm.auditing import judge_machine

_WITH_C = ("c_svc", "epsilon_svr", "nu_svr")
#: A smaller relative gap is probably what svm-train's tolerance left.
_EARLY_STOP = 0.01


@dataclass(frozen=True)
class _Training:
    """The data, and where the model's vectors are in it.

    Attributes:
        codes: Each row's place in the model's labels; 0 if it has none.
        factors: Each class's weight.
        weights: The rows' own, times those.
        exact: Whether the vectors equal their rows, rather than being rounded.
    """

    data: Dataset
    codes: Index
    factors: Array
    weights: Array
    support: Index
    exact: bool


def audit(options: argparse.Namespace) -> output.Findings:
    machine, data = read_for_model(options, "required")
    model = machine.model
    loss = _given_loss(model, options)
    training = _training(model, data, options)
    training, arguments, inferred = _settings(machine, training, loss, options)
    assumptions = []
    if inferred:
        assumptions.append(
            f"{', '.join(inferred)}: as inferred from the model, whose file does not say"
        )
    if model.svm_type not in _WITH_C:
        assumptions.append("the coefficients are as float64 rounds them in this problem's units")
    settings = {name: getattr(options, name) for name in ("tol", "memory", "n_jobs")}
    certificates: list[Certificate] = []
    problems: list[Problem] = []
    for problem, coef, intercept, multipliers in _candidates(model, training, arguments):
        found = judge_machine(problem, coef, intercept, multipliers, **settings)
        certificates.append(replace(found, assumptions=(*found.assumptions, *assumptions)))
        if not problems or (problem.C, problem.lam) != (problems[0].C, problems[0].lam):
            problems[1:] = [problem]  # two show which of C and lam the pairs share
    result = output.report_on(problems, machine.classes_, certificates, len(training.codes))
    result |= {"inferred": inferred, "class_weight": None}
    rounding = "" if training.exact else f", to {support.DIGITS} digits"
    account = [("data", f"has the model's {len(training.support):,} support vectors{rounding}")]
    if model.labels is not None and (training.factors != 1).any():
        factors = sorted(zip(model.labels.tolist(), training.factors.tolist(), strict=True))
        result["class_weight"] = {str(label): factor for label, factor in factors}
        account.insert(0, ("class weights", ", ".join(f"{k}={x:.6g}" for k, x in factors)))
    return output.Findings(result, certificates, account, _advice(certificates))


def _advice(certificates: list[Certificate]) -> str:
    if (gap := max(each.relative_gap for each in certificates)) < _EARLY_STOP:
        tol = 10.0 ** math.floor(math.log10(max(gap, certificates[0].tol)) + 1)
        return (
            f"svm-train stops early, at -e 0.001. To accept this gap: --tol {tol:g}. To close it, "
            "train with -e 1e-8, or with `kernelopt fit --model-format libsvm`."
        )
    return (
        "the model is far from the optimum of the problem above. Check that this is the training "
        "file, and that --C, --loss, --class-weight and --weight give what it was trained with."
    )


def _given_loss(model: ModelFile, options: argparse.Namespace) -> losses.Loss | None:
    kind, what = LOSSES[model.svm_type], f"{options.model} is of the type {model.svm_type}"
    if len(model.rho) == 0:
        raise InputError(f"{options.model} was trained on one class, so it solves no problem.")
    if options.C is not None and model.svm_type not in _WITH_C:
        raise InputError(f"{what}, which has no C. Leave --C out.")
    loss = None if options.loss is None else syntax.parse_part("loss", options.loss)
    if loss is not None and type(loss) is not kind:
        raise InputError(f"{what}. Give --loss {syntax.usage(kind)}, with the value it had.")
    return kind() if kind is losses.Hinge else loss


def _training(model: ModelFile, data: Dataset, options: argparse.Namespace) -> _Training:
    size = data.X.shape[0]
    codes, factors = np.zeros(size, np.intp), np.ones(1)
    weights = data.aside.get("weight", np.ones(size))
    if (weights < 0).any():
        raise InputError(f"--weight {options.weight} has a negative weight. Correct it.")
    wanted = plan.classifier_settings(options, LOSSES[model.svm_type](), data.y)
    if model.labels is not None:
        classes, own = np.unique(np.asarray(data.y), return_inverse=True)
        factors = class_factors(wanted.get("class_weight"), classes, own, weights)
        weights = weights * factors[own]
        if (used := classes[np.unique(own[weights > 0])].tolist()) != sorted(model.labels):
            raise support.other_data(
                f"it has the classes {listed(used)}, and the model {listed(sorted(model.labels))}"
            )
        places = {label: place for place, label in enumerate(model.labels.tolist())}
        codes = np.array([places.get(label, -1) for label in classes.tolist()])[own]
        factors = factors[np.searchsorted(classes, model.labels)]
    return _Training(data, codes, factors, weights, *support.find(model, data, codes, weights))


def _settings(
    machine: Machine, training: _Training, loss: Any, options: argparse.Namespace
) -> tuple[_Training, dict[str, Any], list[str]]:
    """The problem's weights and arguments, and the names of those that had to be inferred."""
    model, C, inferred = machine.model, options.C, []
    X, rows, weights = training.data.X, training.support, training.weights

    def values(some: Any) -> Array:
        return machine.values(X[some][:, rows] if model.is_precomputed else X[some])

    if C is None and model.svm_type in _WITH_C:
        C = inferring.cost(model, weights[rows])
        inferred.append("C")
        if model.svm_type == "c_svc" and not options.class_weight:
            costs = inferring.class_costs(model, weights[rows], lambda some: values(rows[some]))
            C, factors = float(costs.min()), costs / costs.min()
            training = replace(training, factors=factors, weights=weights * factors[training.codes])
            inferred += ["class weights"] * bool(np.ptp(costs))
    if loss is None and model.svm_type == "epsilon_svr":
        errors = np.abs(training.data.y - values(slice(None))[:, 0])
        loss = losses.EpsilonInsensitive(inferring.epsilon(model, rows, errors, weights, C))
        inferred.append("epsilon")
    elif loss is None:
        totals = np.bincount(training.codes[weights > 0], weights[weights > 0])
        loss = LOSSES[model.svm_type](inferring.nu(model, weights[rows], totals, C))
        inferred.append("nu")
    return training, {"kernel": model.kernel, "loss": loss, "C": C}, inferred


def _candidates(
    model: ModelFile, training: _Training, arguments: dict[str, Any]
) -> Iterator[tuple[Problem, Array, float, Array]]:
    """Each function's problem, coefficients, intercept and multipliers.

    Rounded vectors are not the training rows, and the function that is judged must be the file's.
    So they join the problem as rows of no weight, and carry the coefficients. The multipliers stay
    on the training rows, where a wrong match can only weaken the lower bound.
    """
    data, codes, functions = training.data, training.codes, model.functions
    for index, (first, second) in enumerate(model.pairs):
        rows = np.flatnonzero((codes == first) | (codes == second))
        X, y = data.X[rows], data.y if model.labels is None else codes[rows] == first
        line, weights = functions[[index]], training.weights[rows]
        places = np.searchsorted(rows, training.support[line.indices])
        coef = multipliers = np.bincount(places, line.data, len(rows)).astype(float)
        if model.is_precomputed:
            X = X[:, rows]
        elif not training.exact:
            X = inputs.compact(sparse.vstack([X, model.vectors[line.indices]], format="csr"))
            coef, added = np.r_[0 * coef, line.data], (0, line.nnz)
            multipliers, weights = np.pad(multipliers, added), np.pad(weights, added)
            y = None if y is None else np.r_[y, y[places]]
        problem = Problem(X, y, sample_weight=weights, **arguments)
        yield problem, coef, -float(model.rho[index]), multipliers
