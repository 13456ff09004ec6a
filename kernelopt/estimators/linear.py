"""The weights of the columns, for an estimator whose kernel is the linear one."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from kernelopt.base.arrays import Array, dense, is_sparse
from kernelopt.batch.expansions import Expansions
from kernelopt.kernels import Linear


def linear_terms(estimator: Any) -> tuple[Array, Array]:
    """A row of weights, and an intercept, for each function in its `_expansions`."""
    check_is_fitted(estimator)
    kernel, expansion = estimator._first_function()
    if type(kernel) is not Linear:
        raise AttributeError(
            f"coef_ and intercept_ exist only for kernels.Linear(), but this estimator was fitted "
            f"with {kernel!r}. To rank its columns, use sklearn.inspection.permutation_importance."
        )
    functions, width = estimator._expansions, estimator.n_features_in_
    if isinstance(functions, Expansions):
        return dense(functions.weight_vectors()), np.array(functions.shifts, float)
    # Under constraints the terms may be derivatives too, but the function is linear all the same.
    corners = sparse.eye_array(1 + width, width, k=-1, format="csr")
    rows = expansion.prepare(corners if is_sparse(expansion.rows) else corners.toarray())
    values = functions(rows, estimator.n_jobs, np.transpose, estimator.memory)
    return (values[1:] - values[0]).T, values[0]
