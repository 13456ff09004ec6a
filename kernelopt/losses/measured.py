"""A user's joint loss, whose value and gradient are believed only while they agree.

Along a line, L(q + d) - L(q - d) is the integral of the gradient's part in d. Simpson's rule gives
that from three gradients, to within a share of their second difference, which is of second order
in d. A random d shows an error in any entry of the gradient. Along it, though, the convex parts of
a loss hide a few that are not; so the line of least curvature is searched for, and tested too.
"""

import bisect
import itertools
import warnings
from functools import cached_property
from typing import Any

import numpy as np

from kernelopt.base.arrays import EPS, Array, Index, read_only_view
from kernelopt.base.errors import InputError
from kernelopt.losses.coupled import BoundJoint, Local
from kernelopt.losses.joint import JointLoss, call, takes_weights
from kernelopt.numerics.ball import Ball
from kernelopt.numerics.intervals import known

#: The relative error that is assumed of a value, and of a gradient beside its typical entry.
ACCURACY = 1e-13
#: The lengths of the lines, as shares of the predictions' scale; and of a second look at each.
_STEPS, _AGAIN = (1.0, 1e-2, 2e-5, 1e-7), 0.37
#: The step of a Hessian product by differences, and how far a user's may be from that.
_DIFFERENCE, _AGREEMENT = 1e-7, 1e-3
#: Random vectors from which the Hessian's diagonal is estimated.
_PROBES = 6
#: A loss that is the same at these shifts, to this share of its slopes, is taken to ignore any.
_SHIFTS, _IGNORED = (-30.0, 0.7, 11.0), 1e-11
#: Unless it rises at these, as a robust loss does once it has passed targets on both sides.
_FAR_SHIFTS = np.outer([1, -1], np.logspace(3, 9, 3)).ravel()
#: The lengths that are tried for the loss's unit.
_UNITS = 4.0 ** np.arange(-30, 31)
#: The Hessian products in a search for negative curvature.
_LANCZOS_STEPS = 8


class MeasuredJoint(BoundJoint):
    def __init__(
        self, loss: JointLoss, y: Array, weights: Array, width: int | None, *, tested: bool = True
    ) -> None:
        super().__init__(read_only_view(y), read_only_view(weights), width)
        self.loss, self.weights = loss, np.tile(weights, width or 1)
        _require_use_of_weights(loss, weights)
        self.assumptions = (
            f"the loss {loss!r} is convex and smooth, and its value and gradient are accurate to "
            f"about {ACCURACY:.0e} (tested, not proved)",
        )
        self._noise = np.random.default_rng(0).normal(size=self.size)
        self._lag = 0  # if it ignores a constant, the distance between the terms that share one
        self.unit = self._unit() if tested else 1.0
        self._fine = min(self.unit, 1.0)  # a loss may bend sharply however far its targets are
        # A small value or slope may be the difference of terms as large as those of a poor fit.
        typical = np.abs(self.slopes(self._fine * self._noise)).sum() / self.weights.sum()
        self._cancelled = 4 * EPS * min(float(np.nan_to_num(typical)), 1.0)
        self.has_hessian = self._call("hessian_product", self._noise, self._noise) is not None
        if not tested:
            return
        self.require_tangent(np.zeros(self.size))
        self.require_tangent(self._noise)
        if self.has_hessian and (fault := self.hessian_fault(self._noise, self._noise[::-1])):
            warnings.warn(f"{fault} Differences of the gradient take its place.", stacklevel=2)
            self.has_hessian = False
        self._lag = self._ignored_shift()

    def _call(self, name: str, p: Array, *direction: Array) -> Any:
        """It gets copies, so a function that works in place changes nothing."""
        p, *others = (self.shaped(each.copy()) for each in (p, *direction))
        with np.errstate(all="ignore"):
            found = call(getattr(self.loss, name), self.sample_weight, p, self.y.copy(), *others)
        if found is None and direction:
            return None
        wanted = () if name == "value" else p.shape
        if found is None or np.shape(found) != wanted:
            raise InputError(
                f"The `{name}` of {self.loss!r} returned "
                f"{'None' if found is None else f'shape {np.shape(found)}'}, but must return "
                f"{f'the shape of p, {wanted}' if wanted else 'one number, the total of all rows'}."
            )
        return np.array(found, float).ravel(order="F")

    def _unit(self) -> float:
        """About how far the predictions go from 0 before the loss has lost half its slope."""
        slopes = self.slopes(np.zeros(self.size))
        line, half = -np.sign(slopes), np.abs(slopes).sum() / 2
        place = bisect.bisect(_UNITS, False, key=lambda t: not -self.slopes(t * line) @ line > half)
        return float(_UNITS[place]) if 0 < place < len(_UNITS) else 1.0

    def total(self, p: Array) -> float:
        value = float(self._call("value", p)[0])
        return value if value > -np.inf else np.inf

    def slopes(self, p: Array) -> Array:
        return self._call("gradient", p)

    def value(self, p: Array) -> Array:
        return np.full(self.size, self.total(p) / self.weights.sum())

    def at(self, p: Array) -> Local:
        return _Measured(self, p)

    def _value_error(self, p: Array, value: float, slopes: Array) -> float:
        """What is assumed; or more, if the values at the nearest points scatter more."""
        nudges = (np.abs(p) + self._fine) * self._noise * np.array([[1e-14], [-3e-13], [1e-11]])
        scatter = max(abs(self.total(p + each) - value - slopes @ each) for each in nudges)
        assumed = ACCURACY * (abs(value) + np.abs(slopes) @ np.abs(p))
        return max(assumed + self._cancelled * (self.weights @ np.abs(p)), 8 * scatter)

    def enclose(self, p: Ball) -> Ball:
        """Over the ball, L moves by its radii times the slopes there."""
        value, slopes = self.total(p.value), self.slopes(p.value)
        error = self._value_error(p.value, value, slopes)
        if np.any(p.error):
            corners = (p.value + p.error * np.sign(signs) for signs in (slopes, self._noise))
            steepest = np.abs([slopes, *map(self.slopes, corners)]).max(axis=0)
            error += 2 * np.sum(steepest * p.error)
        return self.shares(known(value, error), self.sample_weight)

    def enclose_dual(self, q: Array) -> Ball:
        v = -self.slopes(q) / self.weights
        typical = np.abs(v) @ self.weights / self.weights.sum()
        return known(v, ACCURACY * (np.abs(v) + typical) + self._cancelled)

    def require_tangent(self, q: Array) -> None:
        """A tangent bounds all values of an ignored constant only if it is level along that."""
        if fault := self.fault(q):
            raise InputError(f"{fault} kernelopt.testing.check_loss finds a small example.")
        if self._lag:
            slopes = self.slopes(q).reshape(-1, self._lag)
            sizes = np.abs(slopes).sum(axis=0)
            room = (_IGNORED + ACCURACY * np.abs(q).max()) * (sizes + sizes.mean())
            room += 4 * self._cancelled * self.weights.reshape(-1, self._lag).sum(axis=0)
            if (np.abs(slopes.sum(axis=0)) > room).any():
                raise InputError(
                    f"The loss {self.loss!r} ignores a constant where the predictions are near 1, "
                    f"but not where they reach {np.abs(q).max():.3g}. Scale y to be near 1."
                )

    def fault(self, q: Array) -> str:
        """What is wrong about this point, if anything. A fault must show at two lengths."""
        value, slopes = self.total(q), self.slopes(q)
        if not (np.isfinite(value) and np.isfinite(slopes).all()):
            return (
                f"The value or the gradient of {self.loss!r} is not finite where the largest "
                f"prediction is {np.abs(q).max():.3g} in size. A joint loss must be finite for "
                "every p. Check y; and for a positive quantity, let p be its logarithm."
            )
        error, scale = self._value_error(q, value, slopes), float(np.std(q)) + self._fine
        # Errors in two entries could cancel along a line of signs alone.
        uneven = np.sign(self._noise) * (1 + np.abs(np.tanh(self._noise))) / 2
        lines = [uneven, np.sign(slopes), np.ones(self.size), *self._concave_line(q, slopes, scale)]
        for line, step in itertools.product(lines, _STEPS):
            moves = (t * scale * line for t in (step, _AGAIN * step))
            faults = (self._fault_along(q, move, value, slopes, error) for move in moves)
            if next(faults) and (fault := next(faults)):
                return fault
        return ""

    def _concave_line(self, q: Array, slopes: Array, scale: float) -> list[Array]:
        """One along which the gradient seems to fall, if Lanczos's method finds any.

        It starts from the entries that bend the wrong way, which is enough for a sum over rows.
        """

        def bend(line: Array) -> Array:
            step = 1e-5 * scale / np.abs(line).max()
            return (self.slopes(q + step * line) - slopes) / step

        signs = np.sign(self._noise)
        line = signs * np.where(signs * bend(signs) < 0, 1, 1e-3)
        lines, images = np.zeros((2, min(_LANCZOS_STEPS, self.size), self.size))
        for step in range(len(lines)):
            before = np.linalg.norm(line)
            for _ in range(2):  # the second pass removes what rounding left
                line = line - (lines @ line) @ lines
            if not (length := np.linalg.norm(line)) > 1e-8 * before:
                break
            lines[step] = line / length
            line = images[step] = bend(lines[step])
        if not np.isfinite(small := lines @ images.T).all():
            return []
        curvatures, vectors = np.linalg.eigh(small + small.T)
        if not curvatures[0] < -1e-4 * abs(curvatures[-1]):
            return []
        line = vectors[:, 0] @ lines
        return [line / np.abs(line).max()]

    def _fault_along(self, q: Array, move: Array, value: float, slopes: Array, error: float) -> str:
        """What is wrong on the line from q - move to q + move, if anything."""
        up, down = q + move, q - move
        above, below, ahead, behind = (
            self.total(up),
            self.total(down),
            *map(self.slopes, (up, down)),
        )
        rises = slopes @ (up - down), (ahead + behind - 2 * slopes) @ (up - down) / 6
        error += ACCURACY * (abs(above) + abs(below)) + self._cancelled * self.weights @ np.abs(
            move
        )
        error *= 4
        if above + below < 2 * value - error:
            return (
                f"The loss {self.loss!r} is not convex: its value at one point, {value:.10g}, is "
                f"above the mean of those to either side, {below:.10g} and {above:.10g}."
            )
        error += 2 * np.abs(ahead + behind - 2 * slopes) @ np.abs(move)
        if abs(above - below - sum(rises)) > error + ACCURACY * np.abs(slopes) @ np.abs(up - down):
            return (
                f"The `gradient` of {self.loss!r} does not match its `value`: between two points "
                f"the value changes by {above - below:.10g}, and by the gradient {sum(rises):.10g}."
            )
        return ""

    def hessian_fault(self, p: Array, direction: Array) -> str:
        """How its own Hessian product differs from the change of its gradient, if it does."""
        own, step = self._call("hessian_product", p, direction), 1e-5 / np.abs(direction).max()
        ahead, here, behind = (self.slopes(p + t * direction) for t in (step, 0, -step))
        found = (ahead - behind) / (2 * step)
        room = _AGREEMENT * np.abs(found).max() + 1e3 * ACCURACY * np.abs(here).max() / step
        excess = np.abs(own - found) - np.abs(ahead + behind - 2 * here) / step - room
        if (excess <= 0).all():
            return ""
        worst = np.argmax(excess)
        return (
            f"The `hessian_product` of {self.loss!r} does not match its `gradient`: it gives "
            f"{own[worst]:.6g} where {found[worst]:.6g} follows from the gradient."
        )

    def _ignored_shift(self) -> int:
        """The number of rows if it seems to ignore a constant in each, 1 if one in all, or 0."""
        rows = len(self.y)
        of_rows = np.tile(self._noise[:rows][::-1], self.width or 1)
        for lag, shift in [(rows, of_rows), (1, np.ones(self.size))][(self.width or 1) == 1 :]:
            if all(self._ignores(scale * self._noise, shift) for scale in (1.0, -3.0)):
                self.assumptions += (
                    f"the loss {self.loss!r} ignores a constant that is added to all predictions"
                    f"{' of a row' * (lag > 1)} (tested, not proved)",
                )
                return lag
        return 0

    def _ignores(self, p: Array, shift: Array) -> bool:
        value, slopes = self.total(p), self.slopes(p)
        room = _IGNORED * np.abs(slopes) @ np.abs(shift)
        near = bool(slopes.any()) and all(
            abs(self.total(p + t * shift) - value) <= abs(t) * room + ACCURACY * abs(value)
            and abs(self.slopes(p + t * shift) @ shift) <= room
            for t in _SHIFTS
        )
        # Far away a plain exp overflows, which is no rise; and terms that cancel lose digits.
        far = _FAR_SHIFTS * max(self.unit, 1.0)
        rises = ((self.total(p + t * shift) - value) / abs(t) for t in far)
        return near and not any(1e6 * room < rise < np.inf for rise in rises)

    def differences(self) -> tuple[Index, Index]:
        terms = np.arange(self.size)
        return (terms[: -self._lag], terms[self._lag :]) if self._lag else super().differences()


def _require_use_of_weights(loss: JointLoss, weights: Array) -> None:
    methods = {name: getattr(type(loss), name) for name in ("value", "gradient")}
    for name in ("hessian_product", "expression"):
        if getattr(type(loss), name) is not getattr(JointLoss, name):
            methods[name] = getattr(type(loss), name)
    lacking = [name for name, method in methods.items() if not takes_weights(method)]
    if lacking and np.ptp(weights) > 0:
        raise InputError(
            f"The sample weights differ from row to row, but `{lacking[0]}` of {loss!r} does not "
            "take them. Give each of its methods a last parameter `sample_weight`, or use only "
            "weights of 0 and 1."
        )


class _Measured(Local):
    def __init__(self, bound: MeasuredJoint, p: Array) -> None:
        self.bound, self.p, self.v = bound, p, -bound.slopes(p) / bound.weights

    def bend(self, direction: Array) -> Array:
        bound = self.bound
        if bound.has_hessian:
            return bound._call("hessian_product", self.p, direction) / bound.weights
        step = _DIFFERENCE * self._scale / (np.abs(direction).max() or 1.0)
        return (self.v + bound.slopes(self.p + step * direction) / bound.weights) / step

    @cached_property
    def _scale(self) -> float:
        return float(np.abs(self.p).max() + np.abs(self.v).mean()) or 1.0

    def diagonal(self) -> Array:
        """Hutchinson's estimate."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(self.p)))
        return np.abs(sum(each * self.bend(each) for each in signs)) / _PROBES
