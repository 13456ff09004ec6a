"""From the options of `fit` and `tune`, and the data, to what is to be solved."""

import argparse
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelopt import kernels, losses
from kernelopt.base.arrays import Array, Rows, is_sparse, squared_norms
from kernelopt.base.errors import InputError
from kernelopt.base.parts import summands
from kernelopt.cli import destination, inputs
from kernelopt.cli.output import note
from kernelopt.cli.readers import Dataset
from kernelopt.cli.syntax import parse_part, takes_text
from kernelopt.kernels.scaling import Standardised, standardised
from kernelopt.penalties import NormBall

#: Whole numbers with up to this many values are taken for classes.
_MOST_CLASSES = 30
#: A pair of classes is a problem of its own, so their number is limited.
MAX_CLASSES = 1000


@dataclass(frozen=True)
class Plan:
    """The data and the model's settings.

    Attributes:
        settings: The kernel (on scaled features), the loss, the penalty, and C or lam.
        scaling: The scaling, around any kernel.
    """

    data: Dataset
    settings: dict[str, Any]
    scaling: Standardised | None

    @functools.cached_property
    def several_classes(self) -> bool:
        return self.settings["loss"].task == "classification" and len(np.unique(self.y)) > 2

    @property
    def y(self) -> Any:
        return self.data.y

    def scaled(self) -> Rows:
        return self.data.X if self.scaling is None else self.scaling.scaled(self.data.X)


def _filler(gamma: Any) -> Any:
    return lambda kind, name: gamma() if kind is kernels.Gaussian else None


def make_plan(options: argparse.Namespace) -> Plan:
    text = takes_text(parse_part("kernel", options.kernel, _filler(lambda: 1.0)))
    loss = None if options.loss is None else parse_part("loss", options.loss)
    penalty, task = parse_part("penalty", options.penalty), getattr(loss, "task", None)
    if text and options.scale:
        raise InputError(f"--scale is for numbers, and --kernel {options.kernel} takes text.")
    destination.check(options)
    data = inputs.read_data(
        options,
        text=text,
        targets="unused" if task == "novelty" else "required",
        labels="numbers" if task == "regression" else None,
    )
    data = Dataset(inputs.compact(data.X), data.y, data.layout)
    if data.y is not None:
        loss = loss or _default_loss(data.y)
        _check_classes(data.y, loss)
    settings = {"loss": loss, "penalty": penalty, "C": options.C, "lam": options.lam}
    constraint = all(isinstance(part, NormBall) for _, part in summands(penalty).terms)
    if options.C is options.lam is None and not (constraint or isinstance(loss, losses.HardMargin)):
        settings["C"] = 1.0
    scaling = standardised(kernels.Linear(), options.scale, data.X) if options.scale else None
    plan = Plan(data, settings, scaling)
    settings["kernel"] = parse_part(
        "kernel", options.kernel, _filler(lambda: _gamma(plan.scaled()))
    )
    return plan


def _gamma(X: Rows) -> float:
    """1 over the features' total variance: the mean of gamma |x - z|^2 is then 2."""
    with np.errstate(all="ignore"):
        if is_sparse(X):
            means = np.bincount(np.unique(X.indices, return_inverse=True)[1], X.data) / X.shape[0]
            variance = squared_norms(X).mean() - means @ means
        else:
            variance = X.var(axis=0).sum()
        return float(f"{1 / variance:.3g}") if 1e-300 < variance < 1e300 else 1.0


def _default_loss(y: Array) -> losses.Loss:
    count = len(np.unique(y))
    if y.dtype.kind in "Ub" or count <= 2:
        return losses.Hinge()
    if y.dtype.kind in "iu" and count <= min(_MOST_CLASSES, len(y) / 2):
        note(f"the target's {count} values are taken as classes. For regression: --loss squared")
        return losses.Hinge()
    if y.dtype.kind in "iu":
        note(f"the target's {count:,} values are taken as amounts. For classes: --loss hinge")
    return losses.Squared()


def _check_classes(y: Array, loss: losses.Loss) -> None:
    if loss.task != "classification":
        return
    classes, counts = np.unique(y, return_counts=True)
    if len(classes) == 1:
        raise InputError(
            f"every row has the label {classes[0].item()!r}. Add rows of another class, choose "
            "another --target, or use --loss one-class."
        )
    if len(classes) > MAX_CLASSES or len(classes) > max(_MOST_CLASSES, len(y) / 2):
        raise InputError(
            f"the target has {len(classes):,} values in {len(y):,} rows, such as "
            f"{y[0].item()!r:.50}, too many for classes: the limit is {MAX_CLASSES:,}, and half "
            "the rows. Choose another --target, or for plain numbers a loss such as --loss squared."
        )
    if len(classes) > 2 and y.dtype.kind == "f":
        raise InputError(
            f"{loss!r} is for classes, but the target has {len(classes)} values that are not all "
            "whole numbers. Use a regression loss such as --loss squared."
        )
    if len(classes) > 2 and (lone := classes[counts == 1].tolist()):
        note(f"only one row has the label {' or '.join(map(repr, lone[:5]))}. Is it mistyped?")
