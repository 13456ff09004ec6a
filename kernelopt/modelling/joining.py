"""NumPy's `hstack` and `diff` of expressions, with NumPy's names for the arguments."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kernelopt.base.errors import InputError
from kernelopt.base.lazy import sparse
from kernelopt.base.validation import integer
from kernelopt.modelling.affine import Affine, Combination, as_affine
from kernelopt.modelling.symbolic import Symbolic


def stack(tup: Iterable[Any]) -> Affine:
    """The entries of expressions and constants, one after another."""
    return joined(tup, sparse.csr_array)


def joined(tup: Iterable[Any], kind: Any) -> Affine:
    """With matrices of this kind. CSR, which arithmetic needs, is as long as all for each leaf."""
    parts = list(tup)
    if others := [x for x in parts if isinstance(x, Symbolic) and not isinstance(x, Affine)]:
        raise InputError(f"Only affine expressions can be joined, not {others[0]!r:.80}. Add it.")
    parts = [as_affine(each) for each in parts]
    ends = np.cumsum([each.size for each in parts])
    pieces: dict[Any, list[Any]] = {}
    for each, end in zip(parts, ends, strict=True):
        for leaf, matrix in each._terms.items():
            part = matrix.tocoo()
            pieces.setdefault(leaf, []).append((part, end - each.size + part.row))
    terms = {}
    for leaf, own in pieces.items():
        triples = ((part.data, rows, part.col) for part, rows in own)
        data, rows, columns = map(np.concatenate, zip(*triples, strict=True))
        terms[leaf] = kind((data, (rows, columns)), (ends[-1], own[0][0].shape[1]))
    return Combination(terms, (int(ends[-1]),), any(each._rounded for each in parts))


def differences(a: Any, n: int = 1) -> Affine:
    """Each entry less the one before, n times over."""
    for _ in range(min(integer("n, in numpy.diff,", n, at_least=0), getattr(a, "size", 1))):
        a = a[1:] - a[:-1]
    return a
