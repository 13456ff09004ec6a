"""Kernels between the nodes of one graph, as functions of its Laplacian."""

import sys
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_objects
from kernelopt.base.errors import InputError
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import number
from kernelopt.kernels.base import Kernel, Recipe, Traits
from kernelopt.kernels.cubic import EIGEN_PRODUCTS, stoppable
from kernelopt.kernels.graphs import require_graph
from kernelopt.kernels.hints import threadsafe_only
from kernelopt.kernels.wrappers import ByValue
from kernelopt.runtime.budget import keep, require_room


def laplacian_spectrum(adjacency: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of the degrees minus the adjacency matrix."""
    from scipy.sparse.csgraph import connected_components

    values, vectors = np.linalg.eigh(np.diag(adjacency.sum(axis=1)) - adjacency)
    values[: connected_components(adjacency > 0)[0]] = 0  # a large factor would magnify rounding
    return np.maximum(values, 0), vectors


def _square(factor: Array) -> Array:
    """In one call, which makes it exactly symmetric."""
    return factor @ factor.T


def _as_nodes(X: Any, known: Mapping[Any, Any]) -> Rows:
    """The inputs as nodes. The rows of a table are tuples, or single nodes if it has one column."""
    rows = as_objects(X)
    for index, node in enumerate(rows):
        if isinstance(node, list | np.ndarray):
            node = node[0] if len(node) == 1 else tuple(node)
        if node.__hash__ is None or node not in known:
            raise InputError(
                f"Row {index} of X is {node!r:.60}, which is not a node of the kernel's graph. "
                "The graph must hold every node, those to predict too."
            )
        rows[index] = node
    return rows


@dataclass(frozen=True, eq=False, repr=False)
class NodeTable(ByValue, Kernel):
    """A PSD kernel given by its value for every pair of nodes."""

    nodes: tuple[Any, ...]
    matrix: Array

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    def prepare(self, X: Any) -> Rows:
        return _as_nodes(X, self._places)

    def encode(self, X: Rows) -> Rows:
        return np.fromiter(map(self._places.__getitem__, X), np.intp, len(X))

    def block(self, X: Rows, Z: Rows) -> Array:
        return self.matrix[X[:, None], Z]

    def diagonal(self, X: Rows) -> Array:
        return self.matrix[X, X]

    __hints__ = threadsafe_only

    def _traits(self) -> Traits:
        return Traits(psd=True)

    def __repr__(self) -> str:
        return f"NodeTable({len(self.nodes):,} nodes)"


@dataclass(frozen=True, eq=False, repr=False)
class _OnNodes(ByValue, Recipe):
    graph: Any
    beta: float = 1.0
    _: KW_ONLY
    weight: str | None = "weight"

    def __post_init__(self) -> None:
        require_graph("graph", self.graph)
        if self.graph.is_directed() or len(self.graph) == 0:
            raise InputError(
                f"A Laplacian kernel needs an undirected graph with nodes, got a {self.graph}. "
                "For a directed one, pass graph.to_undirected()."
            )
        self._require_room()
        for _, _, value in self.graph.edges(data=self.weight, default=1) if self.weight else ():
            number("To stay PSD, an edge's weight", value, at_least=0)
        set_fields(self, graph=self.graph.copy(), beta=number("beta", self.beta, above=0))

    def _require_room(self) -> None:
        require_room(
            f"A kernel on the {len(self.graph):,} nodes of a graph",
            48 * len(self.graph) ** 2,
            "Embed the nodes as vectors, and use a kernel on those.",
        )

    def _response(self, eigenvalues: Array) -> Array:
        raise NotImplementedError

    def prepare(self, X: Any) -> Rows:
        return _as_nodes(X, self.graph)

    def fit(self, X: Rows) -> Kernel:
        if "_table" not in vars(self):
            self._require_room()
            keep(8 * len(self.graph) ** 2)
        return self._table

    @cached_property
    def _table(self) -> NodeTable:
        adjacency = sys.modules["networkx"].to_numpy_array(self.graph, weight=self.weight)
        work = EIGEN_PRODUCTS * len(adjacency) ** 3
        values, vectors = stoppable(work, laplacian_spectrum, adjacency)
        vectors *= np.sqrt(self._response(self.beta * values))
        return NodeTable(tuple(self.graph), stoppable(len(vectors) ** 3 / 2, _square, vectors))

    def _traits(self) -> Traits:
        return Traits(psd=True)

    def __repr__(self) -> str:
        option = "" if self.weight == "weight" else f", weight={self.weight!r}"
        return f"{type(self).__name__}(<{self.graph}>, beta={self.beta!r}{option})"


class Diffusion(_OnNodes):
    """K = exp(-beta L), for the Laplacian L of a graph whose nodes are the inputs.

    Args:
        graph: An undirected NetworkX graph. It is copied.
        beta: How far similarity spreads.
        weight: The edge attribute that holds weights; edges without it weigh 1. None ignores it.
    """

    def _response(self, eigenvalues: Array) -> Array:
        return np.exp(-eigenvalues)


class RegularizedLaplacian(_OnNodes):
    """K = (I + beta L)^-1, with the arguments of `Diffusion`."""

    def _response(self, eigenvalues: Array) -> Array:
        return 1 / (1 + eigenvalues)
