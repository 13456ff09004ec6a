"""The sets of inputs on which `check_kernel` tries a kernel."""

import dataclasses
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import numpy as np

from kernelopt import kernels
from kernelopt.arrays import Rows, as_rows
from kernelopt.errors import InputError
from kernelopt.kernels.base import Kernel, NotFiniteError
from kernelopt.testing import strategies
from kernelopt.testing.strategies import _MAX_SIZE, _generators, _sizes, st

#: The widths tried on a kernel: all the usual ones that it takes, or else the first of the others.
_USUAL_WIDTHS, _OTHER_WIDTHS = range(1, 7), range(7, 257)

Sets = st.SearchStrategy[Any]


def sets_for(kernel: Kernel, inputs: Any) -> Sets:
    """A strategy for whole sets, from whatever `check_kernel` was given."""
    if inputs is None:
        return _guessed(kernel)
    if not isinstance(inputs, st.SearchStrategy):
        return _subsets(as_rows(inputs, "inputs"))

    def gather(first: Any) -> Sets:
        if _is_set(first):
            return st.just(first)
        more = _sizes(_MAX_SIZE).flatmap(lambda n: st.lists(inputs, min_size=n - 1, max_size=n - 1))
        return more.map(lambda others: [first, *others])

    return inputs.flatmap(gather)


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


def _guessed(kernel: Kernel) -> Sets:
    """Inputs of the kind that a built-in part needs, or else the first kind that works."""
    parts = list(_parts(kernel))
    for part in parts:
        if isinstance(part, kernels.MeanEmbedding):
            return _guessed(part.kernel).map(
                lambda items: [list(items[i : i + 1 + i % 4]) for i in range(0, len(items), 2)]
            )
        if isinstance(part, kernels.Diffusion | kernels.RegularizedLaplacian):
            return _subsets(part.prepare(list(part.graph)))
        if isinstance(part, kernels.Subtree):
            return strategies.trees()
        if isinstance(part, kernels.WeisfeilerLehman | kernels.ShortestPath):
            names = {getattr(p, name, None) for p in parts for name in ("node_label", "edge_label")}
            return strategies.graphs(labels=[name for name in names if name is not None])
    errors: list[Exception] = []

    def takes(make: Callable[[], Any]) -> bool:
        try:
            kernel(make())
        except NotFiniteError:
            pass
        except Exception as error:  # a function may refuse a foreign input in any way
            errors.append(error)
            return False
        return True

    def widths(values: list[float]) -> list[int]:
        def fits(width: int) -> bool:
            return takes(lambda: np.outer(values, np.ones(width)))

        usual = list(filter(fits, _USUAL_WIDTHS))
        return usual or next(([width] for width in _OTHER_WIDTHS if fits(width)), [])

    if found := widths([1.0, -0.5]):
        return strategies.vectors(dimensions=found)
    if found := widths([1.0, 0.5]):
        return strategies.histograms(dimensions=found)
    if takes(lambda: ["ab", "b"]):
        return strategies.strings()
    if takes(_two_graphs):
        return strategies.graphs()
    raise InputError(
        f"{kernel!r} takes none of vectors, histograms, strings or graphs; on vectors it raised "
        f"{errors[1]!r}. Pass `inputs`: a Hypothesis strategy, or some of your data."
    ) from errors[1]


def _two_graphs() -> list[Any]:
    import networkx

    graph = networkx.Graph([(0, 1, {"label": 0})])
    networkx.set_node_attributes(graph, 0, "label")
    return [graph, graph]
