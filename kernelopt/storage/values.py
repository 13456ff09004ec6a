"""Values as JSON and arrays, and back. Decoding calls no class outside the registry."""

import json
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, is_sparse
from kernelopt.base.errors import InputError, TooLargeError
from kernelopt.base.parts import MOST_SIZE, extent, function_name, require_part
from kernelopt.kernels.counts import Recounted
from kernelopt.losses import Loss
from kernelopt.runtime.memory import require_memory
from kernelopt.storage import registry, versions
from kernelopt.storage.absent import Absent, ask_for, stand_in
from kernelopt.storage.files import checked_csr

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_GRAPHS = ("MultiDiGraph", "MultiGraph", "DiGraph", "Graph")  # subclasses first


class Encoder:
    """Turns values into JSON.

    Attributes:
        arrays: The arrays that the JSON refers to by number.
        parts: The same for kernels, losses, penalties and users' functions, each stored once.
    """

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.parts: list[dict[str, Any]] = []
        self._seen: dict[int, tuple[Any, Any]] = {}  # holds each value, so that no id is reused

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
            value = value.item() if value.dtype.kind != "f" else float(value)
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [self(item) for item in value]}
        if isinstance(value, set | frozenset):
            items = sorted((self(item) for item in value), key=json.dumps)
            return {"set" if isinstance(value, set) else "frozenset": items}
        if isinstance(value, dict):
            return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._large(value)
        return self._seen[id(value)][1]

    def each(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self(value) for name, value in values.items()}

    def _large(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return {"objects": [self(item) for item in value.ravel()], "shape": list(value.shape)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufUSmM":
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if is_sparse(value):
            csr = value.tocsr()
            return {"csr": self([csr.data, csr.indices, csr.indptr]), "shape": self([*csr.shape])}
        networkx = sys.modules.get("networkx")
        if networkx is not None and isinstance(value, networkx.Graph):
            keys = {"keys": True} if value.is_multigraph() else {}
            return {
                "graph": next(n for n in _GRAPHS if isinstance(value, getattr(networkx, n))),
                "attributes": self(value.graph),
                "nodes": [self(list(node)) for node in value.nodes(data=True)],
                "edges": [self(list(edge)) for edge in value.edges(data=True, **keys)],
            }
        if isinstance(value, Recounted):  # a file does not depend on the fit's `memory`
            value = value.indexed()
        if name := registry.part_name(type(value)):
            fields = {field: getattr(value, field) for field in registry.stored_fields(type(value))}
            fields = versions.written_arguments(name, type(value), fields)
            entry = {"class": name, "fields": self.each(fields)}
        elif callable(value) or registry.family(type(value)):
            entry = value.entry if isinstance(value, Absent) else self._user_entry(value)
        else:
            raise InputError(
                f"A model file cannot hold the {type(value).__name__} {value!r:.60}. It holds "
                "numbers, text, arrays, NetworkX graphs, and lists, tuples, sets and dicts of "
                "them. Convert the inputs to those before fitting."
            )
        self.parts.append(entry)
        return {"part": len(self.parts) - 1}

    def _user_entry(self, value: Any) -> dict[str, Any]:
        base, taken = function_name(value), {entry.get("user") for entry in self.parts}
        names = (base, *(f"{base} {number}" for number in range(2, len(taken) + 2)))
        kind = registry.family(type(value)) or "function"
        entry: dict[str, Any] = {"user": next(n for n in names if n not in taken), "kind": kind}
        entry["text"] = "a function" if kind == "function" else f"a {kind} object"
        if code := getattr(value, "__code__", None):  # tells one lambda from another
            entry["text"] += f" of {', '.join(code.co_varnames[: code.co_argcount])}"
        if isinstance(value, Loss):
            entry |= {"task": value.task, "link": type(value).predict is not Loss.predict}
        return entry


class Decoder:
    """Rebuilds values. Malformed JSON raises Python's own errors, which the caller explains.

    A reference is a few bytes, but whatever reads it pays for all that it names. So both the
    parts' sizes and the arrays' bytes are added up each time that they are named.

    Args:
        allowance: The most that the sizes of the parts may add up to, outside other parts.
    """

    def __init__(
        self,
        parts: list[dict[str, Any]],
        read_array: Callable[[int], Array],
        functions: Mapping[str, Any],
        allowance: int = MOST_SIZE,
    ) -> None:
        self._entries, self._read_array, self._functions = parts, read_array, functions
        self._parts: dict[int, Any] = {}
        self._arrays: dict[int, Array] = {}
        self._allowance, self._named, self._bytes = allowance, 0, 0

    def __call__(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return [self(item) for item in node]
            case {"float": str(text)}:
                return float(text)
            case {"bytes": str(text)}:
                return bytes.fromhex(text)
            case {"dict": list(pairs)}:
                return dict(self(pairs))
            case {"array": int(number)}:
                return self._named_array(number)
            case {"objects": list(items), "shape": list(shape)}:
                return np.fromiter(self(items), dtype=object, count=len(items)).reshape(shape)
            case {"csr": [data, indices, indptr], "shape": shape}:
                return checked_csr(self(data), self(indices), self(indptr), shape)
            case {"graph": str(kind)} if kind in _GRAPHS:
                return self._graph(node)
            case {"part": int(number)}:
                return self._named_part(number)
        ((tag, items),) = node.items()
        return _COLLECTIONS[tag](self(items))

    def each(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self(node) for name, node in nodes.items()}

    def users(self, node: Any) -> dict[str, str]:
        """The name and the description of each piece of a user's code within a value."""
        found, waiting, visited = {}, [node], set()
        while waiting:
            match waiting.pop(0):
                case {"user": name, "text": text}:
                    found[name] = text
                case {"part": int(number)} if number not in visited:
                    visited.add(number)
                    waiting.append(self._entries[number])
                case dict(inner) if "part" not in inner and "graph" not in inner:
                    waiting += inner.values()
                case list(inner):
                    waiting += [item for item in inner if isinstance(item, dict | list)]
        return found

    def absent(self, node: Any) -> dict[str, str]:
        return {n: text for n, text in self.users(node).items() if n not in self._functions}

    def require_code(self, node: Any) -> None:
        if absent := self.absent(node):
            raise Unavailable(ask_for(absent, "predict"))

    def _named_array(self, number: int) -> Array:
        if number not in self._arrays:
            self._arrays[number] = self._read_array(number)
        self._bytes += self._arrays[number].nbytes
        what = "This model's arrays, each as often as it is named,"
        require_memory(what, self._bytes, "Open it on a larger machine.")
        return self._arrays[number]

    def _named_part(self, number: int) -> Any:
        if number not in self._parts:
            outer, self._allowance, self._named = (self._allowance, self._named), MOST_SIZE, 0
            self._parts[number] = self._part(self._entries[number])
            self._allowance, self._named = outer
        self._named += extent(self._parts[number]).size
        if self._named > self._allowance:
            raise TooLargeError(
                "Written out in full, the kernels, losses and penalties that this model names have "
                f"a size of {self._named:,} or more. The limit is {self._allowance:,}. Fit it "
                "again with each repeated term written once, as in 2 * k."
            )
        return self._parts[number]

    def _graph(self, node: dict[str, Any]) -> Any:
        try:
            import networkx
        except ImportError:
            text = 'This model holds graphs, which need NetworkX: pip install ".[graphs]".'
            raise Unavailable(text) from None
        graph = getattr(networkx, node["graph"])()
        graph.graph.update(self(node["attributes"]))
        graph.add_nodes_from(map(tuple, self(node["nodes"])))
        graph.add_edges_from(map(tuple, self(node["edges"])))
        return graph

    def _part(self, entry: dict[str, Any]) -> Any:
        if "user" in entry:
            return self._supplied(entry) if entry["user"] in self._functions else stand_in(entry)
        kind = registry.part_class(entry["class"])
        if kind is None or not entry["fields"].keys() <= set(registry.stored_fields(kind)):
            raise Unavailable(
                f"This release of kernelopt has no {entry['class']} with the fields "
                f"{list(entry['fields'])}. If a newer one wrote the file, upgrade kernelopt."
            )
        return kind(**self.each(entry["fields"]))

    def _supplied(self, entry: dict[str, Any]) -> Any:
        name, value = f"functions[{entry['user']!r}]", self._functions[entry["user"]]
        if entry["kind"] == "function" and not callable(value):
            raise Unavailable(f"{name} must be {entry['text']}, got {value!r}.")
        if entry["kind"] != "function":
            try:
                require_part(name, value, registry.FAMILIES[entry["kind"]], "the one you fitted")
            except InputError as error:
                raise Unavailable(error) from None
        if entry["kind"] == "loss" and value.task != entry["task"]:
            raise Unavailable(
                f"{name} has the task {value.task!r}, and the saved model's loss had "
                f"{entry['task']!r}. Pass what it was fitted with."
            )
        return value


class Unavailable(InputError):
    """The file is sound, but something that it needs is not here."""
