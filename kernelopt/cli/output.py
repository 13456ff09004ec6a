"""What the commands print: results on standard output, and all else on standard error."""

import json
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelopt.certificate import Certificate
from kernelopt.certificate.report import format_table
from kernelopt.solution import Solution


class Findings(NamedTuple):
    """What `verify` prints. The advice is for a model that is not certified."""

    result: dict[str, Any]
    certificates: Sequence[Certificate]
    account: list[tuple[str, str]]
    advice: str


def note(text: str) -> None:
    print(f"kernelopt: {text}", file=sys.stderr)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no infinity, so that becomes null; parts become their description."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def solutions_of(model: Any) -> list[Solution]:
    """They stand for all: the first, each kind of ending, the worst gap, and the extreme sizes."""
    if isinstance(model, Solution):
        return [model]
    if model._is_separate:  # those have no table
        return list(model.solutions_)
    fits = model._fits
    records, sizes = fits.table.records, fits.table.subsets.sizes
    order = np.lexsort((-records["relative_gap"], records["note"]))
    worst = order[np.unique(records["note"][order], return_index=True)[1]]
    return [fits[index] for index in sorted({0, sizes.argmin(), sizes.argmax(), *worst})]


def certificates_of(model: Any) -> Sequence[Certificate]:
    return [model.certificate] if isinstance(model, Solution) else list(model.certificates_)


def classes_of(model: Any) -> Any:
    return (
        model.problem.classes if isinstance(model, Solution) else getattr(model, "classes_", None)
    )


def _worst(certificates: Sequence[Certificate]) -> Certificate:
    return max(certificates, key=lambda each: (not each.certified, each.relative_gap))


def _fields(certificate: Certificate) -> dict[str, Any]:
    fields = {name: value for name, value in vars(certificate).items() if name != "row_gaps"}
    return fields | {"kkt": vars(certificate.kkt)}


def _shared(values: list[float]) -> float | None:
    """Pairs of classes differ in size, so they share either C or lam."""
    return values[0] if all(math.isclose(value, values[0]) for value in values) else None


def report(model: Any, certificates: Sequence[Certificate], rows: int) -> dict[str, Any]:
    """The problem that a model solves, and the proof. Of several, `certificate` is the worst."""
    problems = [solution.problem for solution in solutions_of(model)]
    return report_on(problems, classes_of(model), certificates, rows)


def report_on(
    problems: Sequence[Any], classes: Any, certificates: Sequence[Certificate], rows: int
) -> dict[str, Any]:
    problem = problems[0]
    return {
        "certified": all(each.certified for each in certificates),
        "task": problem.loss.task,
        "rows": rows,
        "classes": classes,
        "kernel": problem.kernel,
        "loss": problem.loss,
        "penalty": problem.penalty,
        "C": _shared([each.C for each in problems]),
        "lam": _shared([each.lam for each in problems]),
        "certificate": _fields(_worst(certificates)),
        "certificates": [_fields(each) for each in certificates],
    }


def print_report(
    result: dict[str, Any], certificates: Sequence[Certificate], account: list[tuple[str, str]]
) -> None:
    rows = [("rows", f"{result['rows']:,}")]
    if result["classes"] is not None:
        labels = [str(label) for label in result["classes"]]
        more = f", ... ({len(labels)} in all)" if len(labels) > 10 else ""
        rows.append(("classes", ", ".join(labels[:10]) + more))
    rows += [(name, str(result[name])) for name in ("kernel", "loss", "penalty")]
    rows += [(name, f"{result[name]:.6g}") for name in ("C", "lam") if result[name] is not None]
    print(format_table(result["task"].capitalize(), rows + account))
    title, table = "Certificate", _worst(certificates)._table()
    if len(certificates) > 1:
        count = sum(each.certified for each in certificates)
        title = f"Certificates: {count} of {len(certificates)} certified. The weakest:"
        table = [row for row in table if row[0] != "largest row gaps"]  # not the file's numbers
    print(format_table(title, table))
