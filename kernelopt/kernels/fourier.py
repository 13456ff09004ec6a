"""Random Fourier features: a stationary kernel as an average over random waves."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kernelopt.base.arrays import Array, Rows
from kernelopt.base.errors import InputError
from kernelopt.kernels.approximate import Approximated, Approximation
from kernelopt.kernels.base import FeatureMap, Kernel, known_profile
from kernelopt.kernels.distances import inner_products
from kernelopt.kernels.hints import Hints, Profile, Shape, compiled_as
from kernelopt.kernels.vector import Stationary
from kernelopt.runtime.budget import keep, require_room
from kernelopt.runtime.clock import spans

#: In turns. With this phase the waves of w and -w span the same as the cosine and sine of w.
PHASE = -1 / 8
#: What the vectors of a solve take for each feature, and the features that a block makes at once.
_FEATURE_BYTES, _ENTRIES = 160, 1 << 20
_MATERN_FREEDOM: dict[str, int] = {Shape.MATERN_1: 1, Shape.MATERN_3: 3, Shape.MATERN_5: 5}


@dataclass(frozen=True)
class RandomFourier(Approximation):
    """The mean of cos(w'(x - z)) over `rank` / 2 frequencies w, drawn from the kernel's spectrum.

    Solving takes time linear in the number of rows. The certificate is for this kernel and says
    so. It does not depend on the training rows; `Nystroem`, which does, usually needs a far lower
    rank and gives a smaller model.

    Args:
        kernel: `Gaussian`, `Laplace`, `Matern` with nu of 0.5, 1.5 or 2.5, `RationalQuadratic` or
            `Periodic`, also under `LengthScales` or `Columns`.
        rank: The number of features; an odd one is rounded up.
        seed: For the draws.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._profile(self.kernel)

    def _profile(self, kernel: Kernel) -> Profile:
        profile = known_profile(kernel)
        if profile is None or profile.pairing == "dot" or profile.weight != 1:
            raise InputError(
                f"Random Fourier features need a stationary kernel whose spectrum is known, such "
                f"as kernels.Gaussian, not {self.kernel!r}. kernels.Nystroem takes any kernel."
            )
        return profile

    def fit(self, X: Rows) -> Kernel:
        kernel = self.kernel.fit(X)
        shape = -(-self.rank // 2), kernel.encode(X[:1]).shape[1]
        require_room(
            f"{self.rank:,} random Fourier features of {shape[1]:,} columns",
            48 * math.prod(shape) + _FEATURE_BYTES * self.rank,
            "Lower the rank, or use kernels.Nystroem.",
        )
        keep(48 * math.prod(shape))
        drawn = _frequencies(self._profile(kernel), shape, np.random.default_rng(self.seed))
        return Waves(kernel, np.vstack([drawn, -drawn]) / (2 * math.pi))


def _frequencies(profile: Profile, shape: tuple[int, int], random: np.random.Generator) -> Array:
    """Every radial shape here is a mixture of Gaussians, whose widths are drawn first."""
    if profile.pairing == "cityblock":
        return profile.gamma * random.standard_cauchy(shape)
    variances: Array | float = 2.0
    if profile.shape == Shape.RATIONAL:
        variances = 2 * random.gamma(profile.power, size=(shape[0], 1))
    elif profile.shape in _MATERN_FREEDOM:
        variances = 1 / random.chisquare(_MATERN_FREEDOM[profile.shape], size=(shape[0], 1))
    return np.sqrt(profile.gamma * variances) * random.normal(size=shape)


class Wave(Stationary):
    """An input against a frequency. It is no kernel between inputs, and only its errors are
    bounded as a PSD one's are: its `diagonal` is its peak.
    """

    def block(self, X: Rows, Z: Rows) -> Array:
        return np.cos(2 * math.pi * (inner_products(X, Z) + PHASE))

    def __hints__(self) -> Hints:
        return compiled_as(Profile(Shape.COSINE, "dot", offset=PHASE))


@dataclass(frozen=True, eq=False, repr=False)
class Waves(Approximated):
    """Its features are sqrt(2 / rank) cos(2 pi (w'x - 1/8)), for each row w of `frequencies`."""

    frequencies: Array

    def _make_map(self) -> FeatureMap:
        return FeatureMap(Wave(), self.frequencies, math.sqrt(2 / len(self.frequencies)))

    def block(self, X: Rows, Z: Rows) -> Array:
        out, whole = np.zeros((X.shape[0], Z.shape[0])), self._map
        for span in spans(len(self.frequencies), _ENTRIES // max(1, sum(out.shape))):
            some = replace(whole, anchors=self.frequencies[span])
            out += some(X) @ some(Z).T
        return out

    def diagonal(self, X: Rows) -> Array:
        return np.ones(X.shape[0])

    def _method(self) -> str:
        return f"{len(self.frequencies):,} random Fourier features"


_Wave = Wave  # as the pickles of release 0.1.0 name it
