"""Validation in scikit-learn's manner, with kernelopt's errors."""

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from kernelopt.base.arrays import Array, Rows, canonical_csr, is_sparse
from kernelopt.base.errors import InputError, KerneloptError
from kernelopt.kernels.base import Kernel, VectorKernel, traits
from kernelopt.kernels.tabular import Tabular
from kernelopt.modelling.ranges import require_squarable
from kernelopt.modelling.targets import as_labels, checked_weights

#: Beyond this many entries, scikit-learn's checks cost little beside the work.
_SMALL = 1 << 16


@contextmanager
def own_errors() -> Iterator[None]:
    """Turns scikit-learn's complaints about input into `InputError`, a `ValueError` too."""
    try:
        yield
    except KerneloptError:
        raise
    except ValueError as error:
        is_text = str(error).startswith("could not convert string")
        remedy = (
            ". Encode the columns of text first, as a ColumnTransformer with OneHotEncoder does."
        )
        raise InputError(str(error) + remedy * is_text) from None


def checked_inputs(estimator: Any, kernel: Kernel | None, X: Any, *, reset: bool) -> Any:
    """Records or checks the columns of a table. Other inputs are left to the kernel."""
    numeric = kernel is None or isinstance(kernel, VectorKernel) or traits(kernel).pairwise
    table = getattr(X, "ndim", 0) == 2
    numeric |= table and getattr(getattr(X, "dtype", None), "kind", "O") in "biufc"
    numeric &= not isinstance(kernel, Tabular)  # it fills in NaN
    if numeric and _passes_as_it_is(estimator, X, reset=reset):
        estimator.n_features_in_ = X.shape[1]
        return X
    with own_errors():
        if is_sparse(X) and not (X.format == "csr" and X.has_canonical_format):
            X = canonical_csr(X)
        if numeric:
            return validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=np.float64)
        if table:
            return validate_data(estimator, X, reset=reset, skip_check_array=True)
    for name in ("n_features_in_", "feature_names_in_") * reset:
        vars(estimator).pop(name, None)
    return X


def _passes_as_it_is(estimator: Any, X: Any, *, reset: bool) -> bool:
    """Whether scikit-learn's checks, which are slower than predicting a row, have nothing to do."""
    if type(X) is not np.ndarray or X.dtype != np.float64 or X.ndim != 2:
        return False
    known = vars(estimator)
    fits = (reset or known.get("n_features_in_") == X.shape[1]) and "feature_names_in_" not in known
    return fits and 0 < X.size <= _SMALL and bool(np.isfinite(X).all())


def require_targets(estimator: Any, y: Any) -> None:
    if y is None:
        raise InputError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )


def require_length(y: Array, size: int) -> None:
    if len(y) != size:
        raise InputError(
            f"Found inconsistent numbers of samples: X has {size} rows, and y has {len(y)}."
        )


def encode_labels(estimator: Any, y: Any, size: int) -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them."""
    require_targets(estimator, y)
    with own_errors():
        labels = as_labels(y)
        if labels.ndim != 1 or labels.dtype.kind not in "biuU":
            labels = column_or_1d(labels, warn=True)
        require_length(labels, size)
        try:
            if labels.dtype.kind not in "biuU":  # these are always labels, and the check is slow
                check_classification_targets(labels)
            return np.unique(labels, return_inverse=True)
        except TypeError as error:
            raise InputError(f"y must hold labels of one type that sorts, but {error}") from None


def weights_of(sample_weight: Any, size: int) -> Array:
    if sample_weight is None or isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(size, 1.0 if sample_weight is None else sample_weight)
    return checked_weights(sample_weight, size).copy()


def scale_gamma(X: Rows, weights: Array) -> float:
    """1 / (columns * the variance of all entries), with each row counted by its weight."""
    require_squarable(X, "X")
    shares, width = weights / weights.sum(), X.shape[1]
    mean = float((shares @ X).sum()) / width
    if is_sparse(X):
        filled = np.repeat(shares, np.diff(X.indptr))
        total = filled @ (X.data - mean) ** 2 + (width - filled.sum()) * mean**2
    else:
        parts = np.array_split(np.arange(len(X)), 1 + X.size // (1 << 22))
        total = sum(float((shares[part] @ (X[part] - mean) ** 2).sum()) for part in parts)
    # Constant data leaves a variance of pure rounding.
    return 1 / float(total) if total > width * (1e-13 * mean) ** 2 else 1.0
