"""A user's function of the distance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelopt.base.arrays import Array, Rows, dense, is_sparse
from kernelopt.base.errors import InputError
from kernelopt.base.parts import function_name, set_fields
from kernelopt.base.validation import number
from kernelopt.kernels.base import Kernel, VectorKernel
from kernelopt.kernels.custom import require_function
from kernelopt.kernels.distances import distances
from kernelopt.kernels.hints import Hints, Profile, compiled_as
from kernelopt.kernels.maps import divided

#: The distances on which the function is tried before it is used.
_PROBES = np.array([0, 1e-3, 0.3, 0.7, 1.3, 3.1])
#: Sparse rows up to this width are compared as dense ones.
_NARROW = 256


@dataclass(frozen=True, repr=False)
class Radial(VectorKernel):
    """k(x, z) = function(r), for the Euclidean distance r = |(x - z) / length_scale|.

    It is PSD only for some functions, and so is checked. Solvers read a table of the function in
    compiled code; certificates and predictions call the function itself.

    Args:
        function: From a NumPy array of distances to the array of their values, each on its own.
            It is called on several threads at once, unless `n_jobs` is 1.
        length_scale: One number, or one for each column.
    """

    function: Callable[[Array], Array]
    length_scale: float | tuple[float, ...] = 1.0

    def __post_init__(self) -> None:
        require_function("Radial", "f(r) of an array of distances", self.function)

        def checked(scale: object) -> float:
            return number("length_scale", scale, at_least=1e-100, at_most=1e100)

        given = self.length_scale
        listed = np.iterable(given) and not isinstance(given, str)
        scales = tuple(map(checked, given)) if listed else checked(given)  # type: ignore[arg-type]
        set_fields(self, length_scale=scales)

    @property
    def _factor(self) -> float:
        """Of the distance between encoded rows."""
        return 1.0 if isinstance(self.length_scale, tuple) else 1 / self.length_scale

    def fit(self, X: Rows) -> Kernel:
        with np.errstate(all="ignore"):
            try:
                together = self._values(_PROBES.copy()).copy()
            except InputError:
                raise
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"{self!r} fails on an array of distances: {error!r}. Write it with NumPy, "
                    "as in lambda r: np.exp(-r), and with np.where in place of `if`."
                ) from error
            alone = np.concatenate([self._values(np.array([r])).copy() for r in _PROBES])
        if not np.isfinite(together[0]):
            raise InputError(
                f"{self!r} gives {together[0]} at the distance 0, which is that of each row from "
                "itself. Give its limit there, with np.where(r > 0, ..., limit)."
            )
        if not np.allclose(together, alone, 1e-6, 1e-6 * abs(together[0]), equal_nan=True):
            raise InputError(
                f"{self!r} gives {together} for the distances {_PROBES} together, but {alone} one "
                "by one. Each value must depend on its own distance alone."
            )
        return self

    def encode(self, X: Rows) -> Rows:
        return divided(X, self.length_scale) if isinstance(self.length_scale, tuple) else X

    def block(self, X: Rows, Z: Rows) -> Array:
        if X.shape[0] > 4 * Z.shape[0]:  # compiled code takes many rows of Z at once
            return self.block(Z, X).T
        if X.shape[1] > _NARROW and (is_sparse(X) or is_sparse(Z)):
            r = self._factor * np.sqrt(distances(X, Z, "sqeuclidean"))
        else:
            from kernelopt.kernels.loops import euclidean_distances

            r = euclidean_distances(dense(X), dense(Z), self._factor)
        return self._values(r.ravel()).reshape(r.shape)

    def diagonal(self, X: Rows) -> Array:
        return np.repeat(self._values(np.zeros(1)), X.shape[0])

    def _values(self, r: Array) -> Array:
        values = np.asarray(self.function(r)) if len(r) else r
        if values.shape != r.shape or values.dtype.kind not in "biuf":
            raise InputError(
                f"{self!r} must give one real number for each distance, but for {len(r)} it gave "
                f"{values.dtype} of the shape {values.shape}."
            )
        return values

    def _of_square(self, t: Array) -> Array:
        return self._values(np.sqrt(t))

    def __hints__(self) -> Hints:
        return compiled_as(Profile(self._of_square, "sqeuclidean", gamma=self._factor**2))

    def __repr__(self) -> str:
        return f"Radial({function_name(self.function)}, length_scale={self.length_scale!r})"
