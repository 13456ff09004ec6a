"""LIBSVM's model file: a header of keywords, then a line for each support vector."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt import kernels, losses
from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.base.lazy import sparse
from kernelopt.cli.readers import Request
from kernelopt.cli.readers.libsvm import read_libsvm
from kernelopt.cli.readers.source import read_bytes

#: Each `svm_type` and its loss, in the order of svm-train's -s.
LOSSES: dict[str, Any] = {
    "c_svc": losses.Hinge,
    "nu_svc": losses.NuHinge,
    "one_class": losses.OneClass,
    "epsilon_svr": losses.EpsilonInsensitive,
    "nu_svr": losses.NuInsensitive,
}
#: Each `kernel_type`, its class and its parameters, in the order of -t.
KERNELS: dict[str, tuple[type[kernels.Kernel], tuple[str, ...]]] = {
    "linear": (kernels.Linear, ()),
    "polynomial": (kernels.Polynomial, ("degree", "gamma", "coef0")),
    "rbf": (kernels.Gaussian, ("gamma",)),
    "sigmoid": (kernels.Sigmoid, ("gamma", "coef0")),
    "precomputed": (kernels.Precomputed, ()),
}
_KEYWORDS = (
    "svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho", "label",
    "probA", "probB", "prob_density_marks", "nr_sv",
)  # fmt: skip
#: Labels and counts are C's ints.
LARGEST_INT = 2**31 - 1


@dataclass(frozen=True, eq=False)
class ModelFile:
    """Each pair of classes, or else the one function, is sum_j coef_j k(x, vector_j) - rho.

    A pair's function is positive for its first class.

    Attributes:
        vectors: A CSR matrix whose column i is LIBSVM's index i. For a precomputed kernel its one
            column has the training rows' serial numbers.
        coef: A row for each vector. One of class c has its coefficient against class d in column
            d, or d - 1 if d > c.
        labels: The classes, in the file's order; None if the model is no classifier.
        owners: Each vector's place in `labels`, in rising order; otherwise 0.
        sigmoids: Rows of probA and probB, if a classifier has them.
    """

    svm_type: str
    kernel: kernels.Kernel
    vectors: Rows
    coef: Array
    rho: Array
    labels: Array | None
    owners: Index
    sigmoids: Array | None = None

    @property
    def task(self) -> str:
        return LOSSES[self.svm_type].task

    @property
    def is_precomputed(self) -> bool:
        return isinstance(self.kernel, kernels.Precomputed)

    @cached_property
    def serials(self) -> list[int]:
        return self.vectors[:, [0]].toarray().ravel().astype(int).tolist()

    @cached_property
    def pairs(self) -> Index:
        """The two classes of each function."""
        return np.transpose(np.triu_indices(self.coef.shape[1] + 1, 1))

    @cached_property
    def functions(self) -> Rows:
        """The coefficients as a CSR matrix, with a row for each function."""
        vector, column = np.nonzero(self.coef)
        own, count = self.owners[vector], self.coef.shape[1] + 1
        places = pair_index(own, column + (column >= own), count), vector
        return sparse.csr_array(
            (self.coef[vector, column], places), (len(self.rho), len(self.owners))
        )


def pair_index(one: Index, other: Index, count: int) -> Index:
    """The place of two out of `count` classes among (0, 1), (0, 2), ..., (1, 2), ..."""
    i, j = np.minimum(one, other), np.maximum(one, other)
    return i * (2 * count - i - 1) // 2 + j - i - 1


def is_model_file(path: str) -> bool:
    with open(path, "rb") as stream:
        return stream.read(100).decode("utf-8-sig", "replace").split()[:1] == ["svm_type"]


def read(path: str) -> ModelFile:
    text = read_bytes(path).decode("utf-8-sig", "replace")
    try:
        return _parse(text)
    except TooLargeError as error:
        raise TooLargeError(f"{path}: {error}") from None
    except InputError as error:
        raise InputError(
            f"{path} is a truncated or damaged LIBSVM model ({str(error).rstrip('.')}). Copy it "
            "or train it again."
        ) from None


class _Header:
    """The lines up to `SV`. Those after it are left in the iterator."""

    def __init__(self, lines: Iterator[tuple[int, list[str]]]) -> None:
        self._found: dict[str, tuple[int, list[str]]] = {}
        for number, (key, *words) in lines:
            if key == "SV":
                return
            if key not in _KEYWORDS or key in self._found:
                fault = "is given twice" if key in self._found else "is no keyword of the header"
                raise InputError(f"line {number}: {key!r:.50} {fault}")
            self._found[key] = number, words
        raise InputError("it ends before the line SV")

    def __contains__(self, key: str) -> bool:
        return key in self._found

    def values(self, key: str, count: int, convert: Callable[[str], Any]) -> list[Any]:
        if key not in self:
            raise InputError(f"its header lacks {key}")
        return _converted(*self._found[key], key, count, convert)

    def name(self, key: str, known: dict[str, Any]) -> str:
        if (name := self.values(key, 1, str)[0]) not in known:
            raise InputError(f"its {key} is {name!r:.50}, and LIBSVM has {', '.join(known)}")
        return name


def _converted(
    line: int, words: list[str], what: str, count: int, convert: Callable[[str], Any]
) -> list[Any]:
    if len(words) != count:
        raise InputError(f"line {line}: {what} has {len(words):,} values, not {count:,}")
    try:
        return [convert(word) for word in words]
    except InputError as error:
        raise InputError(f"line {line}: in {what}, {error}") from None


def _real(word: str) -> float:
    if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", word) or math.isinf(float(word)):
        raise InputError(f"{word!r:.50} is not a finite number")
    return float(word)


def _whole(word: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,10}", word):
        raise InputError(f"{word!r:.50} is not a whole number")
    return int(word)


def _parse(text: str) -> ModelFile:
    from kernelopt.svm.base import named_kernel

    numbered = enumerate(map(str.split, text.splitlines()), 1)
    lines = ((number, words) for number, words in numbered if words)
    header = _Header(lines)
    svm_type, name = header.name("svm_type", LOSSES), header.name("kernel_type", KERNELS)
    parameters: dict[str, Any] = {"gamma": 0.0, "degree": 0, "coef0": 0.0} | {
        key: header.values(key, 1, _whole if key == "degree" else _real)[0]
        for key in KERNELS[name][1]
    }
    kernel = named_kernel("poly" if name == "polynomial" else name, **parameters)
    (count,), (total,) = (header.values(key, 1, _whole) for key in ("nr_class", "total_sv"))
    has_classes = LOSSES[svm_type].task == "classification"
    if count < 1 or (count != 2 and not has_classes):
        raise InputError(f"nr_class is {count} in a model of the type {svm_type}")
    rho = np.array(header.values("rho", count * (count - 1) // 2, _real))
    labels, sizes, sigmoids = None, [total], None
    if has_classes:
        labels, sizes = (header.values(key, count, _whole) for key in ("label", "nr_sv"))
        if len(set(labels)) < count:
            raise InputError("its header has a label twice")
        if sum(sizes) != total or min(sizes) < 0:
            raise InputError(f"nr_sv does not divide total_sv, {total:,}, among the classes")
        if "probA" in header or "probB" in header:
            sigmoids = np.array([header.values(key, len(rho), _real) for key in ("probA", "probB")])
    coef, vectors = _vectors(lines, count - 1)
    if len(coef) != total:
        raise InputError(f"total_sv is {total:,}, but it has {len(coef):,} support vectors")
    if not text.rstrip(" \t").endswith(("\n", "\r")):  # or a cut in the last line would not show
        raise InputError("its last line has no line end")
    if name == "precomputed":
        serials = vectors.data
        if vectors.shape[1] > 1 or len(serials) < total or (serials % 1 != 0).any():
            raise InputError("each vector of a precomputed kernel must be 0:SERIAL alone")
        if ((serials < 1) | (serials > LARGEST_INT)).any():
            raise InputError("a serial number is not that of a training row")
    owners = np.repeat(np.arange(len(sizes)), sizes)
    classes = None if labels is None else np.array(labels)
    return ModelFile(svm_type, kernel, vectors, coef, rho, classes, owners, sigmoids)


def _vectors(lines: Iterator[tuple[int, list[str]]], count: int) -> tuple[Array, Rows]:
    """After its `count` coefficients a line is a row of data, and is read as one."""
    coef, rows, last = [], [], 1
    for number, words in lines:
        coef.append(_converted(number, words[:count], "the coefficients", count, _real))
        rows.append("\n" * (number - last) + " ".join(["0", *words[count:]]))  # on its own line
        last = number
    if not rows:
        return np.zeros((0, count)), sparse.csr_array((0, 1))
    request = Request(targets="unused", first_index=0)
    return np.reshape(coef, (len(rows), count)), sparse.csr_array(
        read_libsvm("".join(rows), request).X
    )


def as_text(model: ModelFile) -> str:
    """The file's contents. Numbers keep all their digits, where svm-train rounds the vectors."""
    name = next(name for name, (kind, _) in KERNELS.items() if type(model.kernel) is kind)
    header: dict[str, Any] = {"svm_type": [model.svm_type], "kernel_type": [name]}
    header |= {key: [getattr(model.kernel, key)] for key in KERNELS[name][1]}
    header |= {"nr_class": [model.coef.shape[1] + 1], "total_sv": [len(model.coef)]}
    header["rho"] = model.rho.tolist()
    if model.labels is not None:
        header["label"] = model.labels.tolist()
        if model.sigmoids is not None:
            header["probA"], header["probB"] = model.sigmoids.tolist()
        header["nr_sv"] = np.bincount(model.owners, minlength=len(model.labels)).tolist()
    lines = [" ".join(map(str, [key, *values])) for key, values in header.items()] + ["SV"]
    vectors = model.vectors
    for row, coef in enumerate(model.coef.tolist()):
        span = slice(*vectors.indptr[row : row + 2])
        entries = dict(
            zip(vectors.indices[span].tolist(), vectors.data[span].tolist(), strict=True)
        )
        if row == 0:  # nothing else records the number of features
            entries.setdefault(vectors.shape[1] - 1, 0.0)
        words = (f"{index}:{value!r}".removesuffix(".0") for index, value in entries.items())
        lines.append(" ".join([*map(repr, coef), *words]))
    return "\n".join(lines) + "\n"
