"""Categories and missing values as part of the kernel, so that a model takes raw tables."""

import contextlib
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, Rows, as_floats, as_matrix, dense
from kernelopt.base.cells import is_missing, tidy
from kernelopt.base.errors import InputError
from kernelopt.base.validation import listed, plural
from kernelopt.kernels.base import Kernel
from kernelopt.kernels.wrappers import Wrapper
from kernelopt.runtime.memory import require_memory

STRATEGIES = ("mean", "median", "most-frequent")


@dataclass(frozen=True, repr=False)
class Tabular(Wrapper):
    """`kernel` on a table after scikit-learn's `OneHotEncoder` and `SimpleImputer`.

    It holds what those have learnt as plain values. Its prepared rows are the features: each
    column of categories gives way, in its place, to an indicator for each of them.

    Attributes:
        categories: For each column its categories, with "" for a missing value; none for numbers.
        fill: What stands for a missing number in each column of numbers, or None to refuse them.
    """

    categories: tuple[tuple[str, ...], ...]
    fill: tuple[float, ...] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        for known in self.categories:
            if len(known) == 1 or len({x for x in known if isinstance(x, str)}) < len(known):
                raise InputError(f"Categories must be two or more different texts: {known!r:.80}")
        if self.fill is not None and len(as_floats(self.fill, "fill")) != self.categories.count(()):
            raise InputError("fill must have a value for each column of numbers.")

    @property
    def indicators(self) -> Array:
        """Whether each feature stands for a category."""
        counts = np.array([len(known) for known in self.categories])
        return np.repeat(counts > 0, np.maximum(counts, 1))

    def prepare(self, X: Any) -> Rows:
        """A table's features. Indicators make those wider than it, so they are known by that."""
        import pandas as pd

        is_matrix = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind == "f"
        if is_matrix and len(self.categories) < X.shape[1] == len(self.indicators):
            return self.kernel.prepare(as_matrix(X))
        if isinstance(X, list | tuple):
            X = np.array(X, dtype=object)
        if np.ndim(X) != 2 or X.shape[1] != len(self.categories):
            raise InputError(
                f"X has the shape {np.shape(X)}, but the model takes a table of "
                f"{len(self.categories)} columns. Pass the same ones, in the same order."
            )
        frame = pd.DataFrame(X, columns=X.columns) if hasattr(X, "columns") else None
        return self.kernel.prepare(
            self.features(pd.DataFrame(dense(X)) if frame is None else frame)
        )

    def features(self, frame: Any) -> Array:
        from sklearn.impute import SimpleImputer

        indicators = self.indicators
        what = f"With an indicator for each category, {len(frame):,} x {len(indicators):,} values"
        require_memory(what, 24 * len(frame) * len(indicators), "Leave out a column that has many.")
        features = np.empty((len(frame), len(indicators)))
        if len(frame) == 0:
            return features
        numbers = _numbers(frame, self.categories)
        if self.fill:  # the mean of one row is that row
            numbers = SimpleImputer().fit([self.fill]).transform(numbers)
        features[:, ~indicators] = as_floats(numbers, "X")
        hot = [_one_hot(frame, n, known) for n, known in enumerate(self.categories) if known]
        if hot:
            features[:, indicators] = np.hstack(hot)
        return features

    def __repr__(self) -> str:
        count = len(self.categories) - self.categories.count(())
        steps = [f"{count} categorical {plural('column', count)}"] if count else []
        steps += [] if self.fill is None else ["missing values filled"]
        return f"{self.kernel!r}, with {' and '.join(steps)}"


def tabular(
    kernel: Kernel, frame: Any, categorical: Collection[int], impute: str | float | None
) -> Tabular:
    """`kernel` on tables like this one. `impute` is one of `STRATEGIES`, or a number."""
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import OneHotEncoder

    categories: list[tuple[str, ...]] = [()] * frame.shape[1]
    for column in categorical:
        found = OneHotEncoder().fit(_texts(frame, column)[1][:, None]).categories_[0].tolist()
        categories[column] = tuple(found if len(found) > 1 else [*found, "" if any(found) else "?"])
    numbers = _numbers(frame, categories)
    if impute is None or numbers.shape[1] == 0:
        return Tabular(kernel, tuple(categories), None)
    if (empty := np.isnan(numbers).all(axis=0)).any():
        column = [n for n, known in enumerate(categories) if not known][empty.argmax()]
        raise InputError(f"{_title(frame, column)} has no values to learn from. Leave it out.")
    if isinstance(impute, str):
        imputer = SimpleImputer(strategy=impute.replace("-", "_"))
    else:
        imputer = SimpleImputer(strategy="constant", fill_value=float(impute))
    return Tabular(kernel, tuple(categories), tuple(map(float, imputer.fit(numbers).statistics_)))


def _title(frame: Any, column: int) -> str:
    name = frame.columns[column]
    return f"Column {name!r}" if isinstance(name, str) else f"Feature {column + 1}"


def _numbers(frame: Any, categories: Collection[tuple[str, ...]]) -> Array:
    """The columns of numbers, with NaN for what is missing."""
    columns = [n for n, known in enumerate(categories) if not known]
    numbers = np.empty((len(frame), len(columns)))
    for place, column in enumerate(columns):
        cells = frame.iloc[:, column]
        if cells.dtype.kind == "O":
            cells = cells.astype(object).mask([isinstance(x, str) and is_missing(x) for x in cells])
        try:
            numbers[:, place] = cells.to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"{_title(frame, column)} must hold numbers, but {error}.") from None
        if np.isinf(numbers[:, place]).any():
            raise InputError(f"{_title(frame, column)} contains infinity. Give finite numbers.")
    return numbers


def _texts(frame: Any, column: int) -> tuple[Array, Array]:
    """Each row's place among the column's values, and those as categories."""
    places, values = frame.iloc[:, column].factorize()
    texts = ["" if is_missing(text) else text for text in map(tidy, map(str, values))]
    return places, np.array(texts + [""] * bool((places < 0).any()), dtype=object)


def _loosely(text: str) -> str | float:
    """What is left of a cell when a program has read 007 as 7.0, or TRUE as True."""
    with contextlib.suppress(ValueError):
        if abs(number := float(text)) < 2**53:
            return number
    return text.casefold()


def _one_hot(frame: Any, column: int, known: tuple[str, ...]) -> Array:
    """A value that is no category, even loosely, has no indicator set."""
    from sklearn.preprocessing import OneHotEncoder

    (places, texts), exact = _texts(frame, column), set(known)
    loose = {_loosely(category): category for category in known}
    values = np.array([x if x in exact else loose.get(_loosely(x), x) for x in texts], dtype=object)
    encoder = OneHotEncoder(categories=[list(known)], handle_unknown="ignore", sparse_output=False)
    hot = encoder.fit_transform(values[:, None])[places]
    if unseen := sorted(set(values) - exact):
        count, shown = int(len(hot) - hot.sum()), [repr(x) if x else "no value" for x in unseen]
        warnings.warn(
            f"{_title(frame, column)} has {listed(shown, 5)} in {count:,} {plural('row', count)}, "
            "which it never had in training. There it counts as none of its categories.",
            stacklevel=2,
        )
    return hot
