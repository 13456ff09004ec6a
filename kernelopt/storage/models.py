"""The model file: a ZIP archive of `model.json` and the `.npy` arrays that it refers to."""

import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np

from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.base.parts import MOST_SIZE
from kernelopt.base.validation import integer
from kernelopt.base.version import __version__
from kernelopt.fits import Fits, Subsets
from kernelopt.result import Result, Status
from kernelopt.runtime.memory import require_memory
from kernelopt.storage import files, pairs, registry, versions
from kernelopt.storage.files import PathLike
from kernelopt.storage.solutions import from_record, row_count, to_record
from kernelopt.storage.values import Decoder, Encoder, Unavailable

FORMAT = "kernelopt model"
_MANIFEST = "model.json"
#: Bytes of memory for each byte of JSON, once it is parsed.
_JSON_EXPANSION = 30
#: The sizes of the parts that a file may name: enough for a solution's four and an estimator's
#: three, and more for each byte, as each of many solutions names them again.
_ALLOWANCE, _ALLOWANCE_A_BYTE = 7 * MOST_SIZE, 10
#: What decoding raises on JSON that has the wrong structure.
_MALFORMED = (*files.DAMAGE, ArithmeticError, AttributeError, LookupError, TypeError)


class _ModelEncoder(Encoder):
    def __init__(self) -> None:
        super().__init__()
        self._digests: dict[int, Any] = {}

    def _large(self, value: Any) -> Any:
        if isinstance(value, Result):
            return {"solution": to_record(value, self, self._digests)}
        return super()._large(value)

    def estimator(self, model: Any) -> dict[str, Any]:
        if (kind := registry.estimator_name(type(model))) is None:
            raise InputError(
                f"{type(model).__name__} is your own subclass, and a model file holds no code. "
                "Save one of kernelopt's estimators, or each of this one's `solutions_`."
            )
        names = (name for name in model._stored if name != "solutions_")
        state = {name: getattr(model, name) for name in names if hasattr(model, name)}
        parameters = versions.written_arguments(kind, type(model), model.get_params(deep=False))
        if pairs.are_many_pairs(model._solutions):
            solutions = {"pairs": pairs.to_arrays(model._solutions, self)}
        else:
            solutions = {"solutions_": self(tuple(model._solutions))}
        return {
            "estimator": kind,
            "parameters": self.each(parameters),
            "state": solutions | self.each(versions.written_state(kind, state)),
        }


class _ModelDecoder(Decoder):
    def __init__(self, solution_class: type[Result], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._solution_class = solution_class

    def __call__(self, node: Any) -> Any:
        if isinstance(node, dict) and "solution" in node:
            return from_record(node["solution"], self, self._solution_class)
        return super().__call__(node)

    def model(self, node: dict[str, Any]) -> Any:
        if "estimator" not in node:
            return from_record(node["solution"], self, self._solution_class)
        kind: Any = registry.estimator_class(node["estimator"])
        if kind is None or not node["state"].keys() <= {*kind._stored, "pairs"}:
            raise Unavailable(
                f"This release of kernelopt has no such {node['estimator']} as the file holds. "
                "If a newer one wrote it, upgrade kernelopt."
            )
        stored = dict(node["state"])
        packed, records = stored.pop("pairs", None), stored.pop("solutions_", ())
        state = self.each(stored)
        if packed is not None:
            solutions = pairs.from_arrays(packed, self, state["classes_"], state["_labels"])
        else:
            solutions = self(records)
            kinds = {(type(solution), solution._model is None) for solution in solutions}
            is_softmax = "_fingerprint" in state and len(solutions) == 1
            if kinds != {(self._solution_class, is_softmax)}:
                raise ValueError("`solutions_` must be a list of solutions")
        estimator = kind(**self.each(node["parameters"]))
        estimator.solutions_ = solutions
        vars(estimator).update(state)
        if packed is None and is_softmax:
            _ = estimator._expansions  # which raises unless each class has its function
        else:
            _require_rows(estimator._subsets(), solutions)
        return estimator


def _require_rows(subsets: Subsets, solutions: Sequence[Result]) -> None:
    """Raises unless the solutions are on the rows that the rest of the state gives them."""
    if len(subsets) != len(solutions):
        raise ValueError(f"its state has {len(subsets)} problems, but {len(solutions)} solutions")
    if isinstance(solutions, Fits):  # their rows were made from the same labels
        if subsets.labels is None or subsets.whole:
            raise ValueError("`pairs` must be those of one-vs-one")
        return
    if len({solution.problem.constraints is None for solution in solutions}) > 1:
        raise ValueError("only some of its solutions have constraints")
    for rows, solution in zip(subsets, solutions, strict=True):
        if row_count(solution) != (subsets.size if rows is None else len(rows)):
            raise ValueError("a solution is not on the rows that `_labels` and `_pairs` give it")


def save(model: Any, path: PathLike, layout: dict[str, Any] | None = None) -> None:
    """Writes a solution or a fitted estimator, and the layout of its data file, if any."""
    encode = _ModelEncoder()
    try:
        node = encode(model) if isinstance(model, Result) else encode.estimator(model)
        version = versions.version_of(node, encode.parts)
        header = {"format": FORMAT, "version": version, "written_by": __version__}
        body = {"model": node, "parts": encode.parts, "layout": layout}
        text = json.dumps(header | body, allow_nan=False, separators=(",", ":"))
    except RecursionError:
        raise InputError("An input is nested too deeply to be saved, or contains itself.") from None
    with (
        files.atomic_writer(path) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        with archive.open(_MANIFEST, "w", force_zip64=True) as member:
            member.write(text.encode())
        for number, array in enumerate(encode.arrays):
            with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(
    path: PathLike, solution_class: type[Result], functions: Mapping[str, Any] | None = None
) -> tuple[Any, Any]:
    """The model in a file, and its `layout`."""
    functions, name = {} if functions is None else functions, str(files.as_path(path))
    if not isinstance(functions, Mapping):
        raise InputError(f"functions must be a dict like {{'name': f}}, got {functions!r}.")
    with open(path, "rb") as stream:
        try:
            with _archive(stream, name) as archive:
                manifest = _manifest(archive, name)
                _require_known_names(manifest["parts"], functions)
                decode = _ModelDecoder(
                    solution_class,
                    manifest["parts"],
                    lambda number: files.read_array(archive, f"arrays/{number}.npy"),
                    functions,
                    _ALLOWANCE + _ALLOWANCE_A_BYTE * os.fstat(stream.fileno()).st_size,
                )
                return decode.model(manifest["model"]), manifest["layout"]
        except (Unavailable, TooLargeError):
            raise
        except _MALFORMED as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise InputError(
                f"{name} is truncated or damaged ({reason:.200}). Copy it or save it again."
            ) from None


def is_marked_certified(path: PathLike) -> bool:
    """Whether a file says that all its solutions are optimal. It raises for a foreign file."""
    with open(path, "rb") as stream:
        try:
            with _archive(stream, str(path)) as archive:
                model = _manifest(archive, str(path))["model"]
            if "pairs" in model.get("state", ()):
                return pairs.are_marked_optimal(model["state"]["pairs"])
            return all(each["status"] == Status.OPTIMAL for each in versions.records_in(model))
        except Unavailable:
            raise
        except _MALFORMED:
            return False


def _foreign(name: str) -> Unavailable:
    return Unavailable(
        f"{name} is not a kernelopt model. Give a file that `save` or `kernelopt fit` wrote."
    )


def _archive(stream: IO[bytes], name: str) -> zipfile.ZipFile:
    start = stream.read(2)
    if not start:
        raise ValueError("it is empty")
    if not b"PK".startswith(start):
        raise _foreign(name)
    if not zipfile.is_zipfile(stream):
        raise ValueError("its end is missing")
    archive = zipfile.ZipFile(stream)
    if _MANIFEST not in archive.namelist():
        raise _foreign(name)
    files.check_declared_sizes(archive, os.fstat(stream.fileno()).st_size, name)
    return archive


def _manifest(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    size = archive.getinfo(_MANIFEST).file_size
    require_memory(f"Reading {name}", _JSON_EXPANSION * size, "Open it on a larger machine.")
    with archive.open(_MANIFEST) as member:
        manifest = json.loads(member.read(size))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _foreign(name)
    if integer("version", manifest["version"], at_least=1) > versions.NEWEST:
        raise Unavailable(
            f"{name} has version {manifest['version']} of the format, from kernelopt "
            f"{manifest.get('written_by')}, and this release reads up to version "
            f"{versions.NEWEST}. Upgrade kernelopt to open the newer file."
        )
    return manifest


def _require_known_names(parts: list[dict[str, Any]], functions: Mapping[str, Any]) -> None:
    wanted = [entry["user"] for entry in parts if "user" in entry]
    if unknown := [name for name in functions if name not in wanted]:
        raise Unavailable(
            f"functions has {unknown[0]!r}, which this model does not use. "
            f"It uses {wanted or 'none'}."
        )
