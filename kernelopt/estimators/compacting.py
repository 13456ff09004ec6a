"""Copies of fitted estimators that hold what prediction needs, and nothing for any other row."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from kernelopt.base.errors import InputError
from kernelopt.batch.expansions import Expansions
from kernelopt.certificate import Certificate
from kernelopt.estimators.multiclass import Scheme
from kernelopt.fits.table import Certificates
from kernelopt.model import Expansion
from kernelopt.solution import Solution
from kernelopt.storage.functions import NoData, outline
from kernelopt.storage.solutions import SavedProblem

T = TypeVar("T")

_NOTHING = np.zeros(0)


def compact(model: T) -> T:
    """A copy for deployment, which predicts as `model` does and has only its support rows.

    Its `certificate_` and `certificates_` keep their figures, but for the gaps of single rows. It
    has no `solutions_`, `save` or `verify`. A `KernelClassifier` is calibrated first, which may
    take five more fits.

    Args:
        model: A fitted estimator or preset; or a pipeline, a search or any other of scikit-learn's
            estimators that holds some. It is not changed, and shares its other parts with the copy.
    """
    found = _compacted(model, {})
    if found is model:
        raise InputError(
            f"compact needs a fitted estimator of kernelopt.estimators or kernelopt.svm, or one "
            f"that holds such, but got {model!r:.200}. Call fit first; for a Solution, use `save`."
        )
    return found


def _compacted(value: Any, seen: dict[int, Any]) -> Any:
    """The value itself, unless it is or holds something to compact."""
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = twin = value
    if isinstance(value, BaseEstimator) and hasattr(type(value), "_compact"):
        if vars(value).keys() & {"_solutions", "dual_coef_"}:  # a search has an unfitted one too
            (twin := copy.copy(value))._compact()
    elif changes := {
        key: new for key, old in _contents(value) if (new := _compacted(old, seen)) is not old
    }:
        if isinstance(value, list | tuple):
            twin = type(value)(changes.get(index, item) for index, item in enumerate(value))
        else:
            twin = copy.copy(value)
            (twin if isinstance(twin, dict) else vars(twin)).update(changes)
    seen[id(value)] = twin
    return twin


def _contents(value: Any) -> Iterable[tuple[Any, Any]]:
    if type(value) in (list, tuple):
        return enumerate(value)
    if isinstance(value, dict):
        return value.items()
    holds = isinstance(value, BaseEstimator) or type(value).__module__.startswith("sklearn.")
    return getattr(value, "__dict__", {}).items() if holds else ()


class Remains(tuple[Solution, ...]):
    """In place of a compact estimator's solutions: those that it predicts by, without their rows.

    Attributes:
        certificates: Those of all its problems.
        certificate: Their joint one.
    """

    certificates: Sequence[Certificate]
    certificate: Certificate

    def refusal(self, wanted: str) -> NoData:
        return NoData(
            f"This estimator is compact, so it lacks what {wanted} needs of every training row. "
            "Use the one that was passed to `compact`, or fit this one again."
        )


def figures(certificate: Certificate) -> Certificate:
    return replace(certificate, row_gaps=_NOTHING)


def all_figures(certificates: Sequence[Certificate]) -> Sequence[Certificate]:
    if isinstance(certificates, Certificates):
        return certificates.without_rows()
    return tuple(map(figures, certificates))


def bare_expansions(expansions: Expansions) -> Expansions:
    """Without the encoded rows that prediction has cached."""
    twin = copy.copy(expansions)
    twin.expansion = replace(expansions.expansion)
    return twin


def on_support_alone(expansions: Expansions) -> Expansions:
    """For a precomputed kernel: the same functions of a matrix that has only those columns."""
    twin, count = copy.copy(expansions), len(expansions.support)
    twin.support = np.arange(count)
    twin.expansion = replace(expansions.expansion, rows=np.zeros((0, count)), support=twin.support)
    return twin


def bare_scheme(scheme: Scheme) -> Scheme:
    """As if each class that has weight had one row."""
    return replace(scheme, labels=scheme.present)


def bare_solution(solution: Solution, expansion: Expansion | None = None) -> Solution:
    """Its model, with this expansion if one is given; its parts; and how it ended."""
    problem, model = outline(solution.problem), solution._model
    if model is not None:
        model = replace(model, expansion=expansion or replace(model.expansion))
        given = {each.name: getattr(problem, each.name, None) for each in fields(SavedProblem)}
        problem = SavedProblem(**given | {"fingerprint": {}, "absent": {}, "_term_probes": ()})  # type: ignore[arg-type,assignment]
    return replace(
        solution, coef=_NOTHING, dual=_NOTHING, support=_NOTHING, history=(), problem=problem,  # type: ignore[arg-type]
        certificate=figures(solution.certificate), _model=model, _term_dual=None, _values=None,
    )  # fmt: skip
