"""What a table's cells mean, whether they come from a file or from a data frame."""

import unicodedata

_MISSING = frozenset(
    ("", "?", "-", "--", ".", "na", "n/a", "nan", "<na>", "null", "#n/a", "#div/0!", "#value!",
     "#ref!", "#num!", "#name?", "#null!")
)  # fmt: skip


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def tidy(text: str) -> str:
    """Text without stray or invisible spaces, and with each accent in one form."""
    visible = text.replace("\u200b", "").replace("\ufeff", "")
    return unicodedata.normalize("NFC", " ".join(visible.split()))
