"""The entries of a record that any solution has, and that no prediction uses."""

from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.certificate.report import KKT, Certificate
from kernelopt.result import Result, Status, Step
from kernelopt.storage.expansions import checked_vector
from kernelopt.storage.values import Decoder, Encoder

_PLAIN = ("message", "backend", "time")
_CERTIFICATE = (
    "primal_objective", "dual_objective", "gap", "relative_gap", "certified", "tol", "rounding",
    "psd", "assumptions", "distance_bound", "row_gaps",
)  # fmt: skip
#: These have a key of their own, since release 0.1.0 refuses any others in "certificate".
_BOUNDS = ("lower_bound", "upper_bound")
_KKT = ("stationarity", "primal_feasibility", "dual_feasibility", "complementarity")


def pick(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def write_account(solution: Result, encode: Encoder) -> dict[str, Any]:
    certificate = solution.certificate
    history = np.array(solution.history, dtype=float).reshape(-1, len(Step._fields))
    return encode.each(pick(solution, ("dual", *_PLAIN))) | {
        "status": solution.status.value,
        "history": encode(history),
        "term_dual": encode(solution._term_dual),
        "certificate": encode.each(pick(certificate, _CERTIFICATE)),
        "bounds": encode.each(pick(certificate, _BOUNDS)),
        "kkt": encode.each(pick(certificate.kkt, _KKT)),
    }


def read_account(record: dict[str, Any], decode: Decoder) -> dict[str, Any]:
    """Those fields of a solution."""
    history, kkt = decode(record["history"]).tolist(), KKT(**decode.each(record["kkt"]))
    bounds = {name: float(decode(node)) for name, node in record.get("bounds", {}).items()}
    proof: dict[str, Any] = decode.each(record["certificate"]) | bounds
    terms = decode(record.get("term_dual"))
    return {name: record[name] for name in _PLAIN} | {
        "dual": checked_vector(decode(record["dual"]), "dual"),
        "status": Status(record["status"]),
        "history": tuple(Step(time, high, low, bool(sure)) for time, high, low, sure in history),
        "certificate": Certificate(kkt=kkt, **proof),
        "_term_dual": None if terms is None else checked_vector(terms, "term_dual"),
    }


def read_numbers(nodes: dict[str, Any], decode: Decoder) -> dict[str, Array | float]:
    """Variables or multipliers: a number or a vector for each name."""
    found = decode.each(nodes)
    return {
        name: value if isinstance(value, float) else checked_vector(value, name)
        for name, value in found.items()
    }
