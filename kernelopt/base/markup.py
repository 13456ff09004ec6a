"""Small tables for notebooks. Every cell is text, whoever wrote it."""

import html
from collections.abc import Iterable, Sequence

#: The most rows of a long table that a notebook shows, and the most characters in a cell.
SHOWN_ROWS, _CELL = 10, 400


def _cells(tag: str, texts: Iterable[str]) -> str:
    shortened = (text if len(text) <= _CELL else text[: _CELL - 1] + "…" for text in texts)
    return "".join(f'<{tag} style="text-align:left">{html.escape(t)}</{tag}>' for t in shortened)


def _table(title: str, rows: Iterable[str]) -> str:
    # With these classes, MathJax leaves dollar signs alone.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f'<caption style="text-align:left">{html.escape(title)}</caption>'
        f"{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
    )


def facts(title: str, rows: Iterable[tuple[str, str]]) -> str:
    """A name and a value in each row."""
    return _table(title, (_cells("th", [name]) + _cells("td", [value]) for name, value in rows))


def listing(title: str, names: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column for each name."""
    return _table(title, [_cells("th", names), *(_cells("td", row) for row in rows)])
