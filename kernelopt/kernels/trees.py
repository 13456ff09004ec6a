"""A kernel between rooted, labelled trees."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_objects
from kernelopt.base.errors import InputError
from kernelopt.base.parts import set_fields
from kernelopt.base.validation import number
from kernelopt.kernels.counts import Counting, Pieces, digest, label_hashes
from kernelopt.runtime.budget import require_room
from kernelopt.runtime.clock import paused

#: What a node takes in Python's own objects: in bytes, and in counted pieces.
_NODE_BYTES, _NODE_PIECES = 300, 6
#: A tree is measured once it has turned out to have this many.
_MANY_NODES = 1 << 15


def _require_room_for(tree: Any) -> None:
    """A tree that names one subtree twice at every level is far larger than it looks."""
    sizes: dict[int, int] = {}
    waiting = [(tree, False)]
    while waiting:
        node, finished = waiting.pop()
        if finished:
            sizes[id(node)] = 1 + sum(sizes.get(id(child), 1) for child in node[1:])
        elif isinstance(node, tuple | list) and id(node) not in sizes:
            sizes[id(node)] = 1
            waiting += [(node, True), *((child, False) for child in node[1:])]
    size = sizes.get(id(tree), 1)
    require_room(f"A tree of {size:,} nodes", _NODE_BYTES * size, "Use smaller trees.")


def _flattened(tree: Any) -> list[tuple[Any, int]]:
    """Each node's label and number of children, parents first. It needs no recursion."""
    nodes, path = list[tuple[Any, int]](), set[int]()
    waiting = [(tree, False)]
    while waiting:
        node, finished = waiting.pop()
        if len(nodes) == _MANY_NODES and not finished:
            _require_room_for(tree)
        if finished:
            path.remove(id(node))
        elif not isinstance(node, tuple | list | np.ndarray):
            nodes.append((node, 0))
        elif len(node) == 0 or id(node) in path:
            raise InputError(
                "A tree is (label, child, child, ...), or a label alone for a leaf, but one "
                f"{'contains itself' if len(node) else 'is empty'}."
            )
        else:
            path.add(id(node))
            nodes.append((node[0], len(node) - 1))
            waiting += [(node, True), *((child, False) for child in node[1:])]
    return nodes


@dataclass(frozen=True)
class Subtree(Counting):
    """Counts the pairs of nodes whose whole subtrees are equal, each times decay^(its nodes).

    A tree is a tuple or list `(label, child, child, ...)`, and a leaf may be its label alone:
    `("+", "x", ("*", 2, "y"))`. Labels are strings or numbers.

    Args:
        decay: Below 1, it keeps large subtrees from dominating.
        ordered: Whether the order of a node's children matters.
    """

    decay: float = 1.0
    _: KW_ONLY
    ordered: bool = True

    def __post_init__(self) -> None:
        set_fields(self, decay=number("decay", self.decay, above=0, at_most=1))

    def prepare(self, X: Any) -> Rows:
        rows = as_objects(X)
        label_hashes([label for tree in rows for label, _ in _flattened(tree)])
        return rows

    def _sizes(self, X: Rows) -> Array:
        return np.array([_NODE_PIECES * len(_flattened(tree)) for tree in paused(X)])

    def _pieces(self, X: Rows) -> Iterable[Pieces]:
        trees = [_flattened(tree)[::-1] for tree in X]
        nodes = [node for tree in trees for node in tree]
        labels = label_hashes([label for label, _ in nodes]).tolist()
        found: list[tuple[int, int]] = []  # the hash and size of every subtree
        orphans: list[tuple[int, int]] = []
        for label, (_, count) in paused(zip(labels, nodes, strict=True)):
            children = [orphans.pop() for _ in range(count)]
            hashes = [child for child, _ in (children if self.ordered else sorted(children))]
            key = digest(np.array([label, *hashes], "<u8").tobytes())
            found.append((key, 1 + sum(size for _, size in children)))
            orphans.append(found[-1])
        keys, sizes = np.array(found, np.uint64).T
        owners = np.repeat(np.arange(len(X)), [len(tree) for tree in trees])
        yield owners, keys, self.decay ** (sizes / 2)
