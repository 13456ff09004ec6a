"""Hypothesis strategies. Each draws a whole set of inputs, on which a Gram matrix can be built.

Independent points are a weak test: they are far apart, and their Gram matrix is close to the
identity. These sets are lattices, clusters and near-duplicates as often as they are scattered.
Hypothesis chooses the layout, size, dimension, scale and a seed, from which the points follow.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelopt import kernels
from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.base.validation import integer, number

try:
    from hypothesis import strategies as st
except ImportError:
    raise ImportError('kernelopt.testing needs Hypothesis: pip install ".[testing]"') from None

__all__ = ["compositions", "graphs", "histograms", "strings", "trees", "vectors"]

_MAX_SIZE = 48
_SCALES = (1e-3, 1e3)
#: Scales are whole powers of 2 ** (1 / this).
_STEPS_PER_OCTAVE = 2
#: Left alone, Hypothesis favours small numbers, and small sets are seldom indefinite.
_SIZE_SHARES = (0.05, 0.15, 0.5, 1.0, 1.0, 1.0)
_LAYOUTS = ("grid", "lattice", "star", "cloud", "sphere", "near-duplicates")


def _generators() -> st.SearchStrategy[np.random.Generator]:
    return st.integers(0, 2**32 - 1).map(np.random.default_rng)


def _sizes(max_size: int) -> st.SearchStrategy[int]:
    max_size = integer("max_size", max_size, at_least=1)
    return st.sampled_from([math.ceil(share * max_size) for share in _SIZE_SHARES])


def _scales(scales: tuple[float, float]) -> st.SearchStrategy[float]:
    """Half are near the middle of the range, where a kernel's own scale is likeliest to be."""
    least = number("The least scale", scales[0], above=0)
    most = number("The greatest scale", scales[1], at_least=least)
    middle = math.sqrt(least) * math.sqrt(most)
    reach = math.ceil(_STEPS_PER_OCTAVE * math.log2(most / middle))
    steps = sorted(range(-reach, reach + 1), key=abs)
    values = [min(max(middle * 2 ** (step / _STEPS_PER_OCTAVE), least), most) for step in steps]
    return st.sampled_from(values[: 1 + 6 * _STEPS_PER_OCTAVE]) | st.sampled_from(values)


def _arranged(layout: str, size: int, dimension: int, random: np.random.Generator) -> Array:
    """At most `size` points, about 1 apart."""
    if layout == "grid":  # whole, in as many of the dimensions as the size allows
        sides = [1] * min(dimension, size.bit_length())
        for axis in itertools.islice(itertools.cycle(range(len(sides))), size * len(sides)):
            sides[axis] += math.prod(sides) // sides[axis] * (sides[axis] + 1) <= size
        points = np.zeros((math.prod(sides), dimension))
        axes = np.arange(dimension) if len(sides) == dimension else random.permutation(dimension)
        points[:, axes[: len(sides)]] = list(itertools.product(*map(range, sides)))
        return points
    if layout == "lattice":
        side = max(3, math.ceil(size ** (1 / dimension)))
        return random.integers(side, size=(size, dimension)) - float(side // 2)
    if layout == "star":  # the origin, and steps from it along one or two axes
        points = np.zeros((size, dimension))
        for _ in range(2):
            axes = random.integers(dimension, size=size - 1)
            points[np.arange(1, size), axes] += random.integers(-1, 2, size - 1)
        return points
    points = random.normal(size=(size, dimension))
    if layout == "sphere":
        return points / np.linalg.norm(points, axis=1, keepdims=True)
    if layout == "near-duplicates":
        nudges = 10.0 ** random.integers(-9, 0) * random.normal(size=points.shape)
        return points[random.integers(1 + size // 4, size=size)] + nudges * (points[:, :1] > -1)
    return points


def vectors(
    *,
    dimensions: int | Sequence[int] = (1, 2, 3, 4, 5, 6),
    scales: tuple[float, float] = _SCALES,
    max_size: int = _MAX_SIZE,
) -> st.SearchStrategy[Array]:
    """Matrices with a point in each row.

    Args:
        dimensions: The number of columns, or the numbers to choose from.
        scales: The least and the greatest spacing of the points.
        max_size: The most rows.
    """
    widths = [integer("A dimension", d, at_least=1) for d in np.atleast_1d(dimensions).tolist()]
    shapes = st.sampled_from(_LAYOUTS), _sizes(max_size), st.sampled_from(widths)
    points = st.builds(_arranged, *shapes, _generators())
    return st.builds(lambda unit, scale: scale * unit, points, _scales(scales))


def histograms(
    *,
    dimensions: int | Sequence[int] = (2, 3, 4, 6, 12),
    scales: tuple[float, float] = _SCALES,
    max_size: int = _MAX_SIZE,
) -> st.SearchStrategy[Array]:
    """Non-negative matrices with empty bins, in half of which the rows sum to one.

    The arguments are those of `vectors`.
    """

    def build(points: Array, normalised: bool) -> Array:
        counts = points - points.min(axis=0)
        totals = counts.sum(axis=1, keepdims=True)
        return counts / np.where(totals > 0, totals, 1) if normalised else counts

    points = vectors(dimensions=dimensions, scales=scales, max_size=max_size)
    return st.builds(build, points, st.booleans())


def strings(
    *, alphabet: str | None = None, max_length: int = 12, max_size: int = _MAX_SIZE
) -> st.SearchStrategy[list[str]]:
    """Lists of strings: short ones, the empty one among them, or small edits of one another.

    Args:
        alphabet: The letters. By default small alphabets, with spaces and non-ASCII in some.
        max_length: The most characters.
        max_size: The most strings.
    """
    if alphabet is not None and not (isinstance(alphabet, str) and alphabet):
        raise InputError(f"alphabet must be a string of letters such as 'ACGT', got {alphabet!r}.")

    def build(letters: str, size: int, longest: int, related: bool, random: Any) -> list[str]:
        def word(limit: int) -> str:
            places = random.integers(len(letters), size=random.integers(limit + 1))
            return "".join(letters[index] for index in places)

        texts = [word(longest) for _ in range(1 if related else size)]
        while len(texts) < size:
            parent = texts[random.integers(len(texts))]
            cut = random.integers(len(parent) + 1)
            texts.append((parent[:cut] + word(1) + parent[cut + random.integers(2) :])[:max_length])
        return texts

    alphabets = [alphabet] if alphabet else ["ab", "abc", "ACGT", "ab ", "aA\0é\u0301字😀"]
    lengths = st.integers(1, integer("max_length", max_length, at_least=1))
    choices = st.sampled_from(alphabets), _sizes(max_size), lengths, st.booleans()
    return st.builds(build, *choices, _generators())


def graphs(
    *, max_nodes: int = 8, max_size: int = _MAX_SIZE, labels: Sequence[str] = ("label",)
) -> st.SearchStrategy[list[Any]]:
    """Lists of undirected NetworkX graphs, from edgeless to complete.

    Args:
        max_nodes: The most nodes in a graph.
        max_size: The most graphs.
        labels: The attributes, each 0, 1 or 2, that every node and edge has.
    """
    try:
        import networkx
    except ImportError:
        raise ImportError('Drawing graphs needs NetworkX: pip install ".[graphs]"') from None

    def graph(nodes: int, kinds: int, random: Any) -> Any:
        made = networkx.gnp_random_graph(random.integers(1, nodes + 1), random.random(), random)
        for *_, data in (*made.nodes(data=True), *made.edges(data=True)):
            data.update(dict.fromkeys(labels, int(kinds * random.random())))
        return made

    def build(size: int, nodes: int, kinds: int, random: Any) -> list[Any]:
        return [graph(nodes, kinds, random) for _ in range(size)]

    nodes = st.integers(1, integer("max_nodes", max_nodes, at_least=1))
    return st.builds(build, _sizes(max_size), nodes, st.integers(1, 3), _generators())


def trees(*, max_depth: int = 3, max_size: int = _MAX_SIZE) -> st.SearchStrategy[list[Any]]:
    """Lists of trees `(label, child, child, ...)`, with the labels "a" and "b"."""

    def tree(depth: int, random: Any) -> tuple[Any, ...]:
        children = (tree(depth - 1, random) for _ in range(random.integers(3) if depth else 0))
        return ("ab"[random.integers(2)], *children)

    def build(size: int, depth: int, random: Any) -> list[Any]:
        return [tree(depth, random) for _ in range(size)]

    depths = st.integers(0, integer("max_depth", max_depth, at_least=0))
    return st.builds(build, _sizes(max_size), depths, _generators())


def compositions(
    leaves: Sequence[kernels.Kernel] | None = None, *, max_leaves: int = 4
) -> st.SearchStrategy[kernels.Kernel]:
    """Random sums, products, multiples, powers, exponentials and normalisations of kernels.

    Args:
        leaves: Kernels on one kind of input; by default the built-in PSD kernels on vectors.
        max_leaves: The most of them in one composition.
    """
    weights = st.sampled_from([1.0, 0.3, 4.0, 1e-3, 1e3])
    plain = st.one_of(
        st.just(kernels.Linear()),
        st.builds(kernels.Gaussian, weights),
        st.builds(kernels.Laplace, weights, metric=st.sampled_from(["euclidean", "l1"])),
        st.builds(kernels.Polynomial, st.integers(0, 3), weights, st.just(0.0) | weights),
        st.builds(kernels.Matern, weights, st.sampled_from([0.5, 1.5, 2.5, 3.2])),
        st.builds(kernels.RationalQuadratic, weights, weights),
        st.builds(kernels.Periodic, weights, weights),
    )
    first_column = plain.map(lambda kernel: kernels.Columns(kernel, (0,)))

    def extend(parts: st.SearchStrategy[kernels.Kernel]) -> st.SearchStrategy[kernels.Kernel]:
        return st.one_of(
            st.builds(lambda a, b: a + b, parts, parts),
            st.builds(lambda a, b: a * b, parts, parts),
            st.builds(lambda a, weight: weight * a, parts, weights),
            st.builds(lambda a, exponent: a**exponent, parts, st.integers(0, 3)),
            parts.map(kernels.Normalized),
            parts.map(kernels.Exp),
        )

    base = plain | first_column if leaves is None else st.sampled_from(leaves)
    return st.recursive(base, extend, max_leaves=integer("max_leaves", max_leaves, at_least=1))
