"""From the options of `fit` and `tune`, and the data, to what is to be solved."""

import argparse
import functools
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelopt import kernels, losses
from kernelopt.base.arrays import Array, Rows, is_sparse, squared_norms
from kernelopt.base.cells import tidy
from kernelopt.base.errors import InputError
from kernelopt.base.parts import summands
from kernelopt.base.validation import listed, number
from kernelopt.cli import destination, inputs
from kernelopt.cli.libsvm import export
from kernelopt.cli.output import note
from kernelopt.cli.readers import Dataset
from kernelopt.cli.syntax import parse_part, parse_value, takes_text
from kernelopt.kernels.base import traits
from kernelopt.kernels.scaling import Standardised, standardised
from kernelopt.kernels.tabular import Tabular, tabular
from kernelopt.penalties import NormBall

#: Whole numbers with up to this many values are taken for classes.
_MOST_CLASSES = 30
#: A pair of classes is a problem of its own, so their number is limited.
MAX_CLASSES = 1000


@dataclass(frozen=True)
class Plan:
    """The data and the model's settings.

    Attributes:
        features: The data's X as numbers, with nothing missing; or its texts.
        settings: The kernel (on scaled features), the loss, the penalty, and C or lam.
        classifier: The settings that only a `KernelClassifier` has, if any are wanted.
        table: What makes the features, around any kernel.
        scaling: The scaling, likewise.
    """

    data: Dataset
    features: Rows
    settings: dict[str, Any]
    classifier: dict[str, Any]
    table: Tabular | None
    scaling: Standardised | None

    @functools.cached_property
    def several_classes(self) -> bool:
        return self.settings["loss"].task == "classification" and len(np.unique(self.y)) > 2

    @property
    def y(self) -> Any:
        return self.data.y

    @property
    def weights(self) -> Array | None:
        return self.data.aside.get("weight")

    def scaled(self) -> Rows:
        return self.features if self.scaling is None else self.scaling.scaled(self.features)

    def saved(self) -> tuple[Any, dict[str, Any]]:
        """X and the settings of the model to save, whose kernel does all to a file's rows."""
        kernel, X, columns = self.settings["kernel"], self.data.X, self.data.layout.columns
        for outer in filter(None, (self.scaling, self.table)):
            kernel = replace(outer, kernel=kernel)
        named = inputs.named if self.table is None else inputs.as_frame
        return named(X, columns), self.settings | {"kernel": kernel}


def _filler(gamma: Any) -> Any:
    return lambda kind, name: gamma() if kind is kernels.Gaussian else None


def make_plan(options: argparse.Namespace) -> Plan:
    kernel = parse_part("kernel", options.kernel, _filler(lambda: 1.0))
    text, precomputed = takes_text(kernel), traits(kernel).pairwise
    loss = None if options.loss is None else parse_part("loss", options.loss)
    penalty, task = parse_part("penalty", options.penalty), getattr(loss, "task", None)
    for name in ("scale", "categorical", "impute"):
        if (text or precomputed) and vars(options)[name] not in (None, []):
            what = "text" if text else "its own values"
            raise InputError(
                f"--{name} is for features, and --kernel {options.kernel} takes {what}."
            )
    if options.model_format == "libsvm":
        export.require_plain_options(options)
    destination.check(options)
    data = inputs.read_data(
        options,
        text=text,
        precomputed=precomputed,
        impute=options.impute is not None,
        categorical=tuple(options.categorical),
        targets="unused" if task == "novelty" else "required",
        labels="numbers" if task == "regression" else None,
    )
    data = replace(
        data, X=inputs.compact(data.X), layout=replace(data.layout, weight=options.weight)
    )
    if data.y is not None:
        loss = loss or _default_loss(data.y)
        _check_classes(data.y, loss)
    classifier = classifier_settings(options, loss, data.y)
    settings = {"loss": loss, "penalty": penalty, "C": options.C, "lam": options.lam}
    constraint = all(isinstance(part, NormBall) for _, part in summands(penalty).terms)
    if options.C is options.lam is None and not (constraint or isinstance(loss, losses.HardMargin)):
        settings["C"] = 1.0
    table, features = _tabulated(data, options.impute)
    scaling = _scaling(options.scale, features, table) if options.scale else None
    plan = Plan(data, features, settings, classifier, table, scaling)
    settings["kernel"] = parse_part(
        "kernel", options.kernel, _filler(lambda: _gamma(plan.scaled()))
    )
    if options.model_format == "libsvm":
        export.require_machine(settings, data.y, options)
    return plan


def _tabulated(data: Dataset, impute: str | float | None) -> tuple[Tabular | None, Rows]:
    """The encoding and imputing that the data needs, and the features that those make of it."""
    layout = data.layout
    if impute is None and not layout.categorical:
        return None, data.X
    if is_sparse(data.X):
        raise InputError("--impute is not for sparse data, whose absent values are zeros.")
    frame = inputs.as_frame(data.X, layout.columns)
    table = tabular(kernels.Linear(), frame, layout.categorical, impute)
    names = [repr(name) for name in layout.columns or range(1, frame.shape[1] + 1)]
    if encoded := [f"{names[n]} ({len(table.categories[n])})" for n in layout.categorical]:
        note(f"an indicator for each category of {listed(encoded)}.")
    counts = frame.isna().sum().tolist()
    if filled := [f"{name} ({n:,})" for name, n in zip(names, counts, strict=True) if n]:
        note(f"missing values were filled in: {listed(filled)}.")
    return table, table.features(frame)


def _scaling(method: str, features: Rows, table: Tabular | None) -> Standardised:
    """Indicators stay 0 or 1, since scaling would set a rare category far from all else."""
    scaling = standardised(kernels.Linear(), method, features)
    if table is None:
        return scaling
    centre = np.where(table.indicators, 0.0, scaling.centre)
    spread = np.where(table.indicators, 1.0, scaling.spread)
    return replace(scaling, centre=tuple(centre.tolist()), spread=tuple(spread.tolist()))


def label_of(text: str, y: Array, option: str) -> Any:
    """The class that an option names."""
    classes = np.unique(y).tolist()
    wanted = tidy(text) if y.dtype.kind == "U" else parse_value(text)
    if wanted not in classes:
        raise InputError(f"{option}: there is no class {text!r}. They are {listed(classes)}.")
    return classes[classes.index(wanted)]


def classifier_settings(options: argparse.Namespace, loss: Any, y: Any) -> dict[str, Any]:
    given = [
        f"--{n}" for n in ("class_weight", "probabilities", "positive") if vars(options).get(n)
    ]
    if given and loss.task != "classification":
        raise InputError(
            f"{given[0].replace('_', '-')} is for classes, and {loss!r} is a loss for {loss.task}. "
            "Leave it out, or give a loss such as --loss hinge."
        )
    settings: dict[str, Any] = {"calibration": "platt"} if "--probabilities" in given else {}
    if options.class_weight == ["balanced"]:
        return settings | {"class_weight": "balanced"}
    factors = {}
    for text in options.class_weight:
        for pair in re.split(r"(?<=\d),", text):
            name, equals, factor = pair.rpartition("=")
            if not equals or (label := label_of(name, y, "--class-weight")) in factors:
                raise InputError(
                    f"--class-weight {text}: give LABEL=WEIGHT once for a class, or balanced alone."
                )
            factors[label] = number(f"--class-weight {name}", parse_value(factor), at_least=0)
    return settings | ({"class_weight": factors} if factors else {})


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
