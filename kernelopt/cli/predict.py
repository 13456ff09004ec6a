"""`kernelopt predict`."""

import argparse
import csv
import io
import re
import sys
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.cli import inputs
from kernelopt.cli.destination import require_writable
from kernelopt.cli.output import classes_of, note, print_json, solutions_of
from kernelopt.storage.files import atomic_writer

#: Text that a spreadsheet would run as a formula, or turn into a number or a date.
_NOT_KEPT = re.compile(r"\s*[=+\-@].+|[\t\r].*|\s*\d[\d\s.,:/%eE+-]*", re.DOTALL)


def run(options: argparse.Namespace) -> int:
    if options.output is not None:
        require_writable(options.output, [options.data, options.model])
    model, data = inputs.read_for_model(options, "optional")
    certified = all(each.certificate.certified for each in solutions_of(model))
    if not certified:
        note(f"warning: {options.model} is not certified, and may be far from the optimum.")
    predicted = np.asarray(inputs.predictions(model, data, options.n_jobs))
    rows = predicted.reshape(len(predicted), -1).tolist()
    if options.output is not None:
        _write_csv(options.output, rows)
    score = None
    if data.y is not None and predicted.ndim == 1:
        score = _score(predicted, data.y, classes_of(model))
    if options.json:
        print_json({"predictions": predicted, "score": score, "certified": certified})
    elif options.output is None:
        sys.stdout.writelines(",".join(map(_one_line, row)) + "\n" for row in rows)
    sys.stdout.flush()
    if score is not None:
        print(_score_text(score), file=sys.stderr)
    return 0


def _one_line(value: Any) -> str:
    return " ".join(str(value).splitlines())


def _write_csv(path: str, rows: list[list[Any]]) -> None:
    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _NOT_KEPT.fullmatch(value) else value

    text, count = io.StringIO(), len(rows[0])
    header = ["prediction"] if count == 1 else [f"prediction {n + 1}" for n in range(count)]
    csv.writer(text).writerows([header, *([cell(value) for value in row] for row in rows)])
    content = text.getvalue()
    with atomic_writer(path) as stream:  # Excel takes a file for UTF-8 only if it has the mark
        stream.write(content.encode("utf-8" if content.isascii() else "utf-8-sig"))


def _score(predicted: Array, y: Array, classes: Array | None) -> dict[str, Any]:
    if classes is not None:
        if unknown := sorted(set(y.tolist()) - set(classes.tolist())):
            note(
                f"the model has no class {', '.join(map(repr, unknown[:5]))}; such rows are wrong."
            )
        right = int(np.sum(predicted == y))
        return {"accuracy": right / len(y), "right": right, "rows": len(y)}
    errors, variance = predicted - y, float(np.var(y))
    square = float(np.mean(errors**2))
    r2 = 1 - square / variance if variance > 0 else np.nan
    return {"rmse": square**0.5, "mae": float(np.abs(errors).mean()), "r2": r2, "rows": len(y)}


def _score_text(score: dict[str, Any]) -> str:
    if "accuracy" in score:
        return f"accuracy {score['accuracy']:.4%} ({score['right']}/{score['rows']})"
    return "RMSE {rmse:.6g}, MAE {mae:.6g}, R^2 {r2:.4f} ({rows} rows)".format(**score)
