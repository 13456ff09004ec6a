"""The Gram matrix as solvers index it, by `Form.rows`.

With f = K A'alpha, the terms see A K A' alpha. So a solver needs nothing new for a general map A:
it gets that matrix in place of K. The certificate never does, as its diagonal may have cancelled.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelopt.base.arrays import Array, Index, Rows
from kernelopt.base.lazy import sparse, sums
from kernelopt.form import Form
from kernelopt.gram import Gram, Strip
from kernelopt.gram.bordered import bordered
from kernelopt.gram.joint import grams_of
from kernelopt.gram.storing import stored_if_cheaper
from kernelopt.runtime.clock import pause, spans
from kernelopt.runtime.resources import Resources

#: Terms whose part of the diagonal is computed at once.
_SIDE = 128
#: A term on more rows than this, such as a mean, has its column of K A' stored.
_WIDE = 64
#: Up to this many of those take a pass each. More share one pass, by blocks.
_FEW_WIDE = 8
#: The most entries of K that are held at once, if an eighth of the memory allows.
_ENTRIES = 1 << 22


def term_gram(form: Form, gram: Gram) -> Gram:
    """`gram` itself, if each term is the value at one row."""
    return gram if form.is_selection else TermGram.of(form, gram)


class _Part(NamedTuple):
    """One function's A and K, and the diagonal of A K A'."""

    matrix: Any
    gram: Gram
    diagonal: Array


class TermGram(Gram):
    """The sum over the functions of A K A'. The kernel is evaluated on rows, never on terms."""

    def __init__(self, parts: Sequence[_Part], held: int, resources: Resources) -> None:
        super().__init__(np.sum([part.diagonal for part in parts], axis=0), resources)
        self.parts, self.held = list(parts), held
        grams = [part.gram for part in parts]
        self.cost = max(gram.cost for gram in grams)
        self.has_float32 = any(gram.has_float32 for gram in grams)
        # Caching its rows pays only if they are no longer than the kernel's.
        self.stored = all(g.stored for g in grams) or self.size > 2 * max(g.size for g in grams)

    @classmethod
    def of(cls, form: Form, gram: Gram) -> "TermGram":
        held, parts = gram.held, []
        kept = dict.fromkeys(grams_of(gram))
        for own in kept:
            if held + 8 * own.size**2 <= gram.resources.memory / 2:
                kept[own] = stored_if_cheaper(own, np.inf)
                held += kept[own].held - own.held  # type: ignore[union-attr]
        for piece, own in zip(form.by_function(), grams_of(gram), strict=True):
            inner = kept[own] or own
            matrix, whole = _narrow(piece.matrix, inner, gram.resources.memory - held)
            held += whole.held - inner.held
            parts.append(_Part(matrix, whole, _diagonal(matrix, whole)))
        return cls(parts, held, gram.resources)

    def scaled(self, terms: Array, functions: Array) -> "TermGram":
        """With each row of A, and each function's columns, multiplied by a factor.

        Functions with the factor 0 are left out.
        """
        parts = [
            _Part(
                sparse.diags_array(factor * terms) @ matrix, gram, (factor * terms) ** 2 * diagonal
            )
            for (matrix, gram, diagonal), factor in zip(self.parts, functions, strict=True)
            if factor
        ]
        return TermGram(parts, self.held, self.resources)

    def magnitudes(self) -> Array:
        """The root of the diagonal, if nothing in it cancelled. Errors are relative to this."""
        roots = [abs(part.matrix) @ np.sqrt(np.abs(part.gram.diagonal)) for part in self.parts]
        return np.linalg.norm(roots, axis=0)

    def each_square(self, terms: Index) -> list[Array]:
        """Each function's A K A' among these terms."""
        return [TermGram([part], 0, self.resources).square(terms) for part in self.parts]

    def strip(self, rows: Index, *, float32: bool = False) -> Strip:
        return _TermStrip(self, rows, float32 and self.has_float32)

    def strip_of(self, encoded: Rows, *, float32: bool = False) -> Strip:
        raise TypeError("New rows are no terms; use the kernel's own Gram matrix.")

    def times(self, weights: Array, *, float32: bool = False) -> Array:
        each = [p.matrix @ p.gram.times(weights @ p.matrix, float32=float32) for p in self.parts]
        return np.sum(each, axis=0)


def _entries(resources: Resources) -> int:
    return min(_ENTRIES, max(resources.memory // 64, 1 << 14))


def _on_used(matrix: Any) -> tuple[Any, Index]:
    """The columns that are in use, and their indices. The kernel is evaluated on those alone."""
    present = np.zeros(matrix.shape[1], bool)
    present[matrix.indices] = True
    used, places = np.flatnonzero(present), (np.cumsum(present) - 1)[matrix.indices]
    return sparse.csr_array(
        (matrix.data, places, matrix.indptr), (matrix.shape[0], len(used))
    ), used


def _triples(matrix: Any) -> tuple[Index, Index, Array]:
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return rows, matrix.indices.astype(np.intp), matrix.data


class _TermStrip(Strip):
    def __init__(self, gram: TermGram, terms: Index, float32: bool) -> None:
        self.size, self.dtype = len(terms), np.float32 if float32 else np.float64
        self.resources, self.pieces = gram.resources, []
        for part in gram.parts:
            left, used = _on_used(part.matrix[terms])
            if len(used):
                self.pieces.append((part.matrix, left, part.gram.strip(used, float32=float32)))

    def fill(self, columns: Index, out: Array, indices: Index) -> None:
        out[indices] = 0
        for matrix, left, strip in self.pieces:
            chosen = matrix[columns]
            step = _entries(self.resources) * len(columns) // max(strip.size * chosen.nnz, 1)
            for span in spans(len(columns), step):
                right, used = _on_used(chosen if step >= len(columns) else chosen[span])
                if len(used):
                    self._add(left, right, strip.block(used), out, np.array(indices[span], np.intp))

    def _add(self, left: Any, right: Any, block: Array, out: Array, indices: Index) -> None:
        """out[indices] += right @ block @ left'."""
        triples, starts = _triples(left), right.indptr.astype(np.intp)
        places = right.indices.astype(np.intp)

        def add(part: slice) -> None:
            lines = starts[part.start : part.stop + 1], places, right.data
            sums.add_combinations(block, lines, triples, out, indices[part])

        work = 30.0 * (right.nnz * block.shape[1] + len(indices) * left.nnz)
        self.resources.map(add, self.resources.split(len(indices), work))

    def product(self, columns: Index, weights: Array) -> Array:
        total = np.zeros(self.size)
        for matrix, left, strip in self.pieces:
            spread = weights @ matrix[columns]
            if len(used := np.flatnonzero(spread)):
                total += left @ strip.product(used, spread[used])
        return total


def _diagonal(matrix: Any, gram: Gram) -> Array:
    diagonal = matrix.power(2) @ gram.diagonal
    several = np.flatnonzero(np.diff(matrix.indptr) > 1)
    for span in spans(len(several), _SIDE):
        part, used = _on_used(matrix[several[span]])
        rows, places, values = _triples(part)
        products = values * (part @ gram.square(used))[rows, places]
        diagonal[several[span]] = np.maximum(np.bincount(rows, products), 0)
    return diagonal


def _narrow(matrix: Any, gram: Gram, memory: int) -> tuple[Any, Gram]:
    """The same A K A', with each wide term as one more row of a bordered K, if that fits."""
    is_wide = np.diff(matrix.indptr) > _WIDE
    wide = np.flatnonzero(is_wide)
    if not 0 < 16 * len(wide) * (gram.size + len(wide)) <= memory / 2:
        return matrix, gram
    rows = matrix[wide]
    side = _few_products(rows.toarray(), gram) if len(wide) <= _FEW_WIDE else _products(rows, gram)
    corner = rows @ side.T
    own = sparse.csr_array(
        (np.ones(len(wide)), (wide, np.arange(len(wide)))), (len(is_wide), len(wide))
    )
    narrow = sparse.hstack([sparse.diags_array(1.0 - is_wide) @ matrix, own], format="csr")
    return narrow, bordered(gram, np.hstack([side, (corner + corner.T) / 2]))


def _few_products(rows: Array, gram: Gram) -> Array:
    """rows @ K. The two sides of a bound on one expression share their pass."""
    products = np.empty_like(rows)
    for t, row in enumerate(rows):
        twins = (
            sign * products[s]
            for s in range(t)
            for sign in (1, -1)
            if (sign * rows[s] == row).all()
        )
        twin = next(twins, None)
        products[t] = gram.times(row) if twin is None else twin
    return products


def _products(rows: Any, gram: Gram) -> Array:
    """rows @ K, for a CSR matrix."""
    rows, used = _on_used(rows)
    rows, strip = rows.tocsc(), gram.strip(np.arange(gram.size))
    total = np.zeros((rows.shape[0], gram.size))
    for span in spans(len(used), _entries(gram.resources) // max(gram.size, rows.shape[0])):
        total += rows[:, span].toarray() @ strip.block(used[span])
        pause()
    return total
