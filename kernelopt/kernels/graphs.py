"""Kernels between whole NetworkX graphs."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_objects
from kernelopt.base.errors import InputError
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import integer
from kernelopt.kernels.counts import Counting, Pieces, label_hashes, mix
from kernelopt.kernels.wrappers import is_graph
from kernelopt.runtime.clock import paused

#: Shortest paths are found from at most this many nodes at a time, to this many in all.
_SOURCES, _PATHS = 128, 1 << 18


def require_graph(name: str, value: Any) -> None:
    if not is_graph(value):
        raise InputError(
            f"{name} must be a NetworkX graph, got a {type(value).__name__}. For an adjacency "
            'matrix use networkx.from_numpy_array. NetworkX comes with: pip install ".[graphs]"'
        )


@dataclass(frozen=True)
class _Union:
    """Many graphs as one: each node's graph and label, and the arcs, in both directions."""

    owners: Array
    labels: Array
    tails: Array
    heads: Array
    arc_labels: Array


def _union(graphs: Rows, node_label: str | None, edge_label: str | None = None) -> _Union:
    labels: list[Any] = []
    heads: list[int] = []
    degrees: list[int] = []
    arc_labels: list[Any] = []
    for graph in graphs:
        index = {node: number for number, node in enumerate(graph, len(labels))}
        labels += [data.get(node_label) for _, data in graph.nodes(data=True)]
        multiple, adjacency = graph.is_multigraph(), dict(graph.adjacency())
        for node in paused(index):
            arcs = adjacency[node].items()
            if multiple:
                arcs = [(head, data) for head, parallel in arcs for data in parallel.values()]
            heads += [index[head] for head, _ in arcs]
            degrees.append(len(arcs))
            if edge_label is not None:
                arc_labels += [data.get(edge_label) for _, data in arcs]
    return _Union(
        np.repeat(np.arange(len(graphs)), [len(graph) for graph in graphs]),
        label_hashes(labels),
        np.repeat(np.arange(len(labels)), np.array(degrees, np.intp)),
        np.array(heads, np.intp),
        np.zeros(1, np.uint64) if edge_label is None else label_hashes(arc_labels),
    )


def _nodes_and_arcs(graphs: Rows) -> tuple[Array, Array]:
    arcs = [sum(len(heads) for _, heads in graph.adjacency()) for graph in paused(graphs)]
    return np.array([len(graph) for graph in graphs], float), np.array(arcs, float)


class _OnGraphs(Counting):
    def prepare(self, X: Any) -> Rows:
        if is_graph(X):
            raise InputError("X must be a sequence of graphs. Put a single graph in a list.")
        rows = as_objects(X)
        for row, graph in enumerate(rows):
            require_graph(f"Row {row} of X", graph)
            for kind, name in self._attributes().items():
                items = getattr(graph, kind)(data=True)
                if name is not None and not all(name in item[-1] for item in items):
                    held = sorted({str(key) for item in items for key in item[-1]})
                    raise InputError(
                        f"Some {kind} of graph {row} have no attribute {name!r}; those present "
                        f"are {held}. Name one that all have, or None to ignore labels."
                    )
        return rows

    def _attributes(self) -> dict[str, str | None]:
        """The attribute that "nodes" or "edges" must have."""
        raise NotImplementedError


@dataclass(frozen=True)
class WeisfeilerLehman(_OnGraphs):
    """Counts the pairs of nodes whose neighbourhoods match, to each depth from 0 to `iterations`.

    A directed graph's neighbours are its successors, and parallel edges count separately.

    Args:
        iterations: How many times a node's label is joined with its neighbours' labels.
        node_label: The node attribute that holds a discrete label. None ignores labels.
        edge_label: The same for edges.
    """

    iterations: int = 3
    _: KW_ONLY
    node_label: str | None = None
    edge_label: str | None = None

    def __post_init__(self) -> None:
        set_fields(self, iterations=integer("iterations", self.iterations, at_least=0))

    def _attributes(self) -> dict[str, str | None]:
        return {"nodes": self.node_label, "edges": self.edge_label}

    def _sizes(self, X: Rows) -> Array:
        nodes, arcs = _nodes_and_arcs(X)
        return nodes * min(self.iterations + 1, 2**62) + arcs

    def _pieces(self, X: Rows) -> Iterable[Pieces]:
        union = _union(X, self.node_label, self.edge_label)
        labels = union.labels
        self._require_room(len(labels) * (self.iterations + 1))
        yield union.owners, labels, 1.0
        for _ in range(self.iterations):
            merged = labels.copy()  # a sum of hashes stands for the multiset of the neighbours
            np.add.at(merged, union.tails, mix(mix(labels)[union.heads] + union.arc_labels))
            labels = mix(merged)
            yield union.owners, labels, 1.0


@dataclass(frozen=True)
class ShortestPath(_OnGraphs):
    """Counts the pairs of shortest paths with the same number of edges and the same end labels.

    Each ordered pair of distinct, connected nodes has one path. Edge weights are ignored.

    Args:
        node_label: The node attribute that holds a discrete label. None ignores labels.
    """

    _: KW_ONLY
    node_label: str | None = None

    def _attributes(self) -> dict[str, str | None]:
        return {"nodes": self.node_label}

    def _sizes(self, X: Rows) -> Array:
        nodes, arcs = _nodes_and_arcs(X)
        return nodes * nodes + arcs

    def _pieces(self, X: Rows) -> Iterable[Pieces]:
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        union = _union(X, self.node_label)
        owners, size = union.owners, len(union.owners)
        ends = union.tails.astype(np.int32), union.heads.astype(np.int32)
        adjacency = csr_array((np.ones(len(union.heads)), ends), shape=(size, size))
        step = min(_SOURCES, 1 + _PATHS // (1 + max(map(len, X)) + len(union.heads) // 64))
        for start in range(0, size, step):
            sources = np.arange(start, min(start + step, size))
            first = np.searchsorted(owners, owners[start])
            span = slice(first, np.searchsorted(owners, owners[sources[-1]], side="right"))
            hops = dijkstra(adjacency[span, span], unweighted=True, indices=sources - first)
            i, j = np.nonzero(np.isfinite(hops) & (hops > 0))
            tails = mix(mix(union.labels[sources])[i] + hops[i, j].astype(np.uint64))
            hashes, graphs = mix(tails + union.labels[span][j]), owners[sources[i]]
            # Paths far outnumber their kinds, so they are counted as they are found.
            _, one, counts = np.unique(
                hashes + graphs.astype(np.uint64), return_index=True, return_counts=True
            )
            yield graphs[one], hashes[one], counts.astype(float)
