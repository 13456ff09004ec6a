"""The sets of inputs on which `check_kernel` tries a kernel."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import numpy as np

from kernelopt import kernels
from kernelopt.base.arrays import Rows, as_rows
from kernelopt.base.errors import InputError
from kernelopt.kernels.base import Kernel, NotFiniteError
from kernelopt.testing import strategies
from kernelopt.testing.strategies import _MAX_SIZE, _generators, _sizes, st

_USUAL_WIDTHS, _OTHER_WIDTHS = range(1, 7), range(7, 1025)
#: A kernel that takes none of the usual widths is tried at this many others, if it takes them.
_OTHERS_KEPT = 3
#: Limits on the widths that are read from a kernel's own errors: how many, and how great.
_HINTS, _WIDEST = 64, 20_000

Sets = st.SearchStrategy[Any]


def sets_for(kernel: Kernel, inputs: Any) -> tuple[str, Sets]:
    """A name and a strategy for whole sets, from whatever `check_kernel` was given."""
    if inputs is None:
        return _guessed(kernel)
    if not isinstance(inputs, st.SearchStrategy):
        return "the given inputs", _subsets(as_rows(inputs, "inputs"))

    def gather(first: Any) -> Sets:
        if _is_set(first):
            return st.just(first)
        more = _sizes(_MAX_SIZE).flatmap(lambda n: st.lists(inputs, min_size=n - 1, max_size=n - 1))
        return more.map(lambda others: [first, *others])

    return "inputs from the given strategy", inputs.flatmap(gather)


def _is_set(drawn: Any) -> bool:
    if isinstance(drawn, list):
        return not (drawn and all(isinstance(item, Real) for item in drawn))
    return len(getattr(drawn, "shape", ())) >= 2


def _subsets(rows: Rows) -> Sets:
    count = rows.shape[0]
    if count == 0:
        raise InputError("inputs is empty. Give some inputs, or a Hypothesis strategy.")

    def pick(size: int, random: np.random.Generator) -> Rows:
        return rows[np.sort(random.choice(count, size, replace=False))]

    if count <= 2 * _MAX_SIZE:
        return st.just(rows)
    return st.builds(pick, _sizes(2 * _MAX_SIZE), _generators())


def _parts(value: Any) -> Iterator[Any]:
    """A kernel and those inside it that see the same inputs."""
    if isinstance(value, Kernel):
        yield value
    if dataclasses.is_dataclass(value) and not isinstance(value, kernels.Mapped):
        for field in dataclasses.fields(value):
            yield from _parts(getattr(value, field.name))
    elif isinstance(value, tuple):
        for item in value:
            yield from _parts(item)


def _guessed(kernel: Kernel) -> tuple[str, Sets]:
    """Inputs of the kind that a built-in part needs, or else the first kind that works."""
    parts = list(_parts(kernel))
    for part in parts:
        if isinstance(part, kernels.MeanEmbedding):
            name, sets = _guessed(part.kernel)
            return f"bags of {name}", sets.map(
                lambda items: [list(items[i : i + 1 + i % 4]) for i in range(0, len(items), 2)]
            )
        if isinstance(part, kernels.Diffusion | kernels.RegularizedLaplacian):
            return "nodes", _subsets(part.prepare(list(part.graph)))
        if isinstance(part, kernels.Subtree):
            return "trees", strategies.trees()
        if isinstance(part, kernels.WeisfeilerLehman | kernels.ShortestPath):
            names = {getattr(p, name, None) for p in parts for name in ("node_label", "edge_label")}
            return "graphs", strategies.graphs(labels=[name for name in names if name is not None])
    if found := _widths(kernel, [1.0, -0.5]):
        return "vectors", strategies.vectors(dimensions=found)
    if found := _widths(kernel, [1.0, 0.5]):
        return "histograms", strategies.histograms(dimensions=found)
    if _refusal(kernel, lambda: ["ab", "b"]) is None:
        return "strings", strategies.strings()
    if _refusal(kernel, _two_graphs) is None:
        return "graphs", strategies.graphs()
    error = _refusal(kernel, lambda: np.outer([1.0, -0.5], np.ones(2)))
    raise InputError(
        f"{kernel!r} takes none of vectors or histograms of widths 1 to {_OTHER_WIDTHS[-1]:,}, "
        f"strings or graphs; on vectors of width 2 it raised {error!r}. Pass `inputs`: a "
        "Hypothesis strategy, or some of your data."
    ) from error


def _refusal(kernel: Kernel, make: Callable[[], Any]) -> Exception | None:
    """The error with which the kernel refuses these inputs, if it does."""
    try:
        kernel(make())
    except NotFiniteError:
        return None
    except Exception as error:  # a function may refuse a foreign input in any way
        return error
    return None


def _widths(kernel: Kernel, values: list[float]) -> list[int]:
    """The usual widths that a kernel takes, or else the first few others.

    Width 1 alone says nothing: one column broadcasts against an array of any length.
    """

    def refusal(width: int) -> Exception | None:
        return _refusal(kernel, lambda: np.outer(values, np.ones(width)))

    usual = [width for width in _USUAL_WIDTHS if refusal(width) is None]
    if usual not in ([], [1]):
        return usual
    others = (width for width in _OTHER_WIDTHS if refusal(width) is None)
    first = next(others, None) or _named_width(refusal)
    if first is None:
        return usual
    return [width for width in range(first, first + _OTHERS_KEPT) if refusal(width) is None]


def _named_width(refusal: Callable[[int], Exception | None]) -> int | None:
    """A great width that the kernel takes, from a length or an index that its errors name."""
    widths = [_OTHER_WIDTHS[-1]]
    for width in itertools.islice(widths, _HINTS):  # the list grows as errors name more
        if (error := refusal(width)) is None:
            return width
        for number in map(int, re.findall(r"(?<![\d.])\d{4,5}(?!\.?\d)", str(error))):
            widths += [n for n in (number, number + 1) if n <= _WIDEST and n not in widths]
    return None


def _two_graphs() -> list[Any]:
    import networkx

    graph = networkx.Graph([(0, 1, {"label": 0})])
    networkx.set_node_attributes(graph, 0, "label")
    return [graph, graph]
