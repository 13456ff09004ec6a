"""`kernelopt predict`."""

import argparse
import csv
import io
import os
import re
import sys
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.cli import inputs, scores
from kernelopt.cli.destination import require_writable
from kernelopt.cli.libsvm.file import is_model_file
from kernelopt.cli.output import classes_of, note, print_json, solutions_of
from kernelopt.cli.readers import Dataset
from kernelopt.storage.files import atomic_writer

#: Text that a spreadsheet would run as a formula, or turn into a number or a date.
_NOT_KEPT = re.compile(r"\s*[=+\-@].+|[\t\r].*|\s*\d[\d\s.,:/%eE+-]*", re.DOTALL)
#: An ID that a spreadsheet shows and saves as it is, though as a number.
_WHOLE = re.compile(r"0|-?[1-9]\d{0,10}")


def run(options: argparse.Namespace) -> int:
    if options.output is not None:
        require_writable(options.output, [options.data, options.model])
    model, data, certified = _read(options)
    if certified is False:
        note(f"warning: {options.model} is not certified, and may be far from the optimum.")
    if options.probabilities:
        _require_probabilities(model, options.model)
    model, X = inputs.matched(model, data)
    classes, methods = classes_of(model), {"predictions": "predict"}
    if options.decision_values:  # a regressor's are its predictions
        has_own = hasattr(model, "decision_function")
        methods["decision_values"] = "decision_function" if has_own else "predict"
    if options.probabilities:
        methods["probabilities"] = "predict_proba"
    found = {"ids": data.aside["id"]} if options.id else {}
    found |= {
        key: np.asarray(inputs.call(model, methods[key], X, options.n_jobs)) for key in methods
    }
    columns, predicted = (
        _columns(found, "id" if str(options.id).isdecimal() else options.id, classes),
        found["predictions"],
    )
    if options.output is not None:
        _write_csv(options.output, columns, has_ids="ids" in found)
    score = None
    if data.y is not None and predicted.ndim == 1:
        score = scores.score(predicted, data.y, classes)
    if options.json:
        print_json(found | {"classes": classes, "score": score, "certified": certified})
    elif options.output is None and len(found) > 1:
        csv.writer(sys.stdout, lineterminator="\n").writerows(zip(*columns, strict=True))
    elif options.output is None:
        rows = predicted.reshape(len(predicted), -1).tolist()
        sys.stdout.writelines(",".join(map(_one_line, row)) + "\n" for row in rows)
    sys.stdout.flush()
    if score is not None:
        print(scores.text(score), file=sys.stderr)
    return 0


def _read(options: argparse.Namespace) -> tuple[Any, Dataset, bool | None]:
    """The model, the data, and whether the file says that it is certified. LIBSVM's cannot."""
    if is_model_file(options.model):
        from kernelopt.cli.libsvm.machine import read_for_model

        return *read_for_model(options, "optional"), None
    if os.path.isfile(options.data) and is_model_file(options.data):  # as svm-predict takes them
        raise InputError(f"the model comes first: kernelopt predict {options.data} {options.model}")
    model, data = inputs.read_for_model(options, "optional")
    return model, data, all(each.certificate.certified for each in solutions_of(model))


def _require_probabilities(model: Any, name: str) -> None:
    if classes_of(model) is None:
        raise InputError(f"--probabilities is for classes, and {name} has none. Leave it out.")
    uncalibrated = getattr(model, "_slope", 1.0) is None and model._sigmoids is None
    if uncalibrated or not hasattr(model, "predict_proba"):
        raise InputError(
            f"{name} gives no probabilities. Fit it with --probabilities or with --loss logistic, "
            "or ask for --decision-values."
        )


def _columns(found: dict[str, Array], id_name: str, classes: Array | None) -> list[list[Any]]:
    """Each column of the table, with its heading first."""
    headings = {"ids": id_name, "predictions": "prediction"}
    headings |= {"decision_values": "decision", "probabilities": "probability"}
    columns = []
    for key, values in found.items():
        matrix = values.reshape(len(values), -1).T.tolist()
        by_class = classes is not None and len(classes) == len(matrix)
        names = classes if by_class else range(1, len(matrix) + 1)
        for name, column in zip(names, matrix, strict=True):  # type: ignore[arg-type]
            columns.append([headings[key] + (f" {name}" if len(matrix) > 1 else ""), *column])
    return columns


def _one_line(value: Any) -> str:
    return " ".join(str(value).splitlines())


def _write_csv(path: str, columns: list[list[Any]], *, has_ids: bool) -> None:
    def cell(value: Any, is_id: bool) -> Any:
        is_kept = not isinstance(value, str) or (is_id and _WHOLE.fullmatch(value))
        return value if is_kept or not _NOT_KEPT.fullmatch(value) else f"'{value}"

    text = io.StringIO()
    guarded = ([cell(x, has_ids and n == 0) for x in each] for n, each in enumerate(columns))
    csv.writer(text).writerows(zip(*guarded, strict=True))
    content = text.getvalue()
    with atomic_writer(path) as stream:  # Excel takes a file for UTF-8 only if it has the mark
        stream.write(content.encode("utf-8" if content.isascii() else "utf-8-sig"))
