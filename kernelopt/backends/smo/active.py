"""The terms that SMO is still working on, and the choice of a working set among them."""

from typing import NamedTuple

import numpy as np

from kernelopt.backends.smo import inner
from kernelopt.backends.smo.cache import ActiveKernel
from kernelopt.base.arrays import Array, Index

#: A term is set aside when it is this many violations away from wanting to move.
_SETTLED = 0.3
#: Shrinking is worth its cost when it leaves at most this share.
_SHRINK_TO = 0.75
#: Urgencies are divided by random factors of up to 2 ** `_SPREAD`, less as the free terms'
#: share of the working set nears `_CROWDED`.
_SPREAD, _CROWDED = 50.0, 0.35
#: A curvature is negligible up to this share of a typical k(x, x).
_LOOSE = 0.02


class Group(NamedTuple):
    """A run of terms whose sum is fixed, with its greatest rise, least fall and offset."""

    span: slice
    top: float
    bottom: float
    offset: float


class ActiveSet:
    """Compact copies of what belongs to the active terms, ordered by group.

    Attributes:
        terms: Their indices among all terms.
        rates: Their rises and falls before f is subtracted, and their curvatures.
        fitted: f at each, plus the part of the offsets that no group accounts for.
        extra: The basis columns that are not group indicators.
        recent: The places of the last working set.
    """

    def __init__(
        self,
        terms: Index,
        groups: Index | None,
        arrays: tuple[Array, ...],
        kernel: ActiveKernel,
        typical: float,
    ) -> None:
        self.terms, self.kernel, self.typical = terms, kernel, typical
        self.rates, self.alpha, self.fitted, self.extra = (a.take(terms, axis=-1) for a in arrays)
        self.balanced = groups is not None
        sizes = [len(terms)] if groups is None else np.bincount(groups)
        self.ends = np.concatenate([[0], np.cumsum(sizes)])
        self.rise, self.fall = np.empty((2, len(terms)))
        self.groups: list[Group] = []
        self.recent = np.zeros(0, np.intp)

    def measure(self, lines: inner.Lines, cap: float) -> tuple[float, float]:
        """The largest violation, and an estimate of the scaled duality gap."""
        self.rise, self.fall = self.rates[:2] - self.fitted
        self.groups, gap = [], 0.0
        for span in map(slice, self.ends[:-1], self.ends[1:]):
            rise, fall = self.rise[span], self.fall[span]
            top, bottom, offset = inner.extremes(rise, fall)
            if not self.balanced:  # as if with one more variable, free and with no effect
                top, bottom, offset = max(top, 0.0), min(bottom, 0.0), 0.0
            self.groups.append(Group(span, top, bottom, offset))
            state = self.terms[span], self.alpha[span], self.fitted[span], rise, fall
            gap += inner.duality_gap(lines, *state, offset, cap)
        return max(0.0, *(group.top - group.bottom for group in self.groups)), gap

    def loose(self, places: Index) -> Array:
        """Whether these terms have so little curvature that only the kernel holds them."""
        return self.rates[2, places] <= _LOOSE * self.typical

    def predictions(self, places: Index) -> Array:
        """f plus every offset, at these increasing places."""
        counts = np.diff(np.searchsorted(places, self.ends))
        return self.fitted[places] + np.repeat([group.offset for group in self.groups], counts)

    def shrink(self, violation: float, least: int) -> None:
        """Sets aside terms that are unlikely to move again, if more than `least` are active."""
        if len(self.terms) <= least:
            return
        keep, slack = np.empty(len(self.terms), bool), _SETTLED * violation
        for span, top, bottom, offset in self.groups:
            keep[span] = self.rise[span] > min(bottom, offset) - slack
            keep[span] |= self.fall[span] < max(top, offset) + slack
        places = np.flatnonzero(keep)
        if not 0 < len(places) <= _SHRINK_TO * len(keep):
            return
        self.recent = np.searchsorted(places, self.recent[keep[self.recent]])
        self.ends = np.searchsorted(places, self.ends)
        self.groups = [
            group._replace(span=slice(first, last))
            for group, first, last in zip(self.groups, self.ends[:-1], self.ends[1:], strict=True)
        ]
        for name in ("terms", "rates", "alpha", "fitted", "extra", "rise", "fall"):
            setattr(self, name, getattr(self, name).take(places, axis=-1))
        self.kernel.shrink(places)

    def working_set(self, size: int, random: np.random.Generator) -> Index:
        """Offenders on both sides, and the free terms of the last working set.

        The very worst offenders tend to be alike, so that moving a few satisfies the rest. While
        the kernel explains most of a working set with few free terms, the choice is spread out by
        random factors; once many terms are free, it is greedy. Loose terms must move together, so
        they are the first to be kept.
        """
        if len(self.terms) <= size:
            return np.arange(len(self.terms))
        free = self.recent[self.rise[self.recent] == self.fall[self.recent]]
        kept = free[np.argsort(~self.loose(free), kind="stable")[: size // 2]]
        spread = _SPREAD * max(0.0, 1 - len(free) / (_CROWDED * size))
        count = max(1, (size - len(kept)) // (2 * len(self.groups)))
        chosen = []
        for span, _, _, offset in self.groups:
            stiffness = self.rates[2, span], self.typical
            for rates, sign in ((self.rise[span], 1.0), (self.fall[span], -1.0)):
                seed = int(random.integers(1 << 31))
                urgent = inner.most_urgent(rates, stiffness, sign, offset, spread, seed, count)
                chosen.append(span.start + urgent)
        new = np.unique(np.concatenate(chosen))
        self.recent = np.concatenate([new, kept[~np.isin(kept, new, assume_unique=True)]])
        return np.sort(self.recent)
