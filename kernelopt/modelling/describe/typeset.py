"""Sums, lists and labelled lines of LaTeX, cut short where they are long; and the same as text."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
#: Each label, with the formulas that stand under it.
Lines = list[tuple[str, list[str]]]

GAP = r", \quad "
#: The most items of one kind that are written out.
MOST = 5
_PLAIN = [
    (r"\\(m..)_\{(.*?)\} \\quad", r"\1imise over \2:"),
    (r"\\(?:text|mathrm)\{([^}]*)\}", r"\1"),
    (r"\^\{\\top\}", "'"),
    (r"\\sup_\{([^}]*)\}", r"sup_(\1)"),
    (r"\^\{([^}]*)\}", r"^(\1)"),
    (r"_\{([^}]*)\}", r"_\1"),
    (r"\\le\b", "<="),
    (r"\\ge\b", ">="),
    (r"\\lambda", "lam"),
    (r"\\infty", "inf"),
    (r"\\ell", "l"),
    (r"\\partial", "D"),
    (r"\\cdot", "."),
    (r"\\times", "x"),
    (r"\\quad", " "),
    (r"\\", ""),
    (r" +", " "),
    (r" ,", ","),
]


def text(value: object) -> str:
    """Any words. MathJax and KaTeX agree on an escaped character only outside \\text."""
    pieces = re.split(r"([_%&#])", re.sub(r"[{}\\$^]|[^\S ]", "", str(value)))
    return "".join(rf"\{p}" if k % 2 else rf"\text{{{p}}}" for k, p in enumerate(pieces) if p)


def few(items: Sequence[T], write: Callable[[T], str], noun: str, lead: str = "") -> list[str]:
    """The first items, and a count of the others."""
    if len(items) <= MOST:
        return [write(each) for each in items]
    rest = text(f"... ({len(items) - MOST + 2:,} more {noun})")
    return [*map(write, items[: MOST - 2]), lead + rest]


def signed(factor: float, formula: str = "") -> str:
    """A term of a sum, or nothing for a factor of 0."""
    size = "" if abs(factor) == 1 and formula else f"{abs(factor):.6g}"
    return f"{'-' if factor < 0 else '+'} {size} {formula}".replace("  ", " ") if factor else ""


def total(terms: Iterable[str]) -> str:
    """The sum of terms that each start with a sign."""
    joined = " ".join(term.strip() for term in terms if term)
    return re.sub(r"^- ", "-", joined.removeprefix("+ ")) or "0"


def _rows(lines: Lines) -> list[tuple[str, str]]:
    return [
        ("" if place else label, formula)
        for label, formulas in lines
        for place, formula in enumerate(filter(None, formulas))
    ]


def as_latex(lines: Lines) -> str:
    rows = r" \\ ".join(rf"&\text{{{label}}} && {formula}" for label, formula in _rows(lines))
    return rf"$$\begin{{aligned}} {rows} \end{{aligned}}$$"


def as_text(lines: Lines) -> str:
    rows = []
    for label, formula in _rows(lines):
        for pattern, replacement in _PLAIN:
            formula = re.sub(pattern, replacement, formula)
        heading = label if label in ("primal", "dual", "with") else f"  {label}"
        rows.append(f"{heading:<14}{formula}")
    return "\n".join(rows)
