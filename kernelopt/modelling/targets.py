"""Validation of what comes with each row: its target or label, and its weight."""

from typing import Any

import numpy as np

from kernelopt.base.arrays import Array, as_floats, as_vector
from kernelopt.base.errors import InputError
from kernelopt.base.parts import summands
from kernelopt.losses.base import ClosedForm, Loss
from kernelopt.losses.joint import JointLoss
from kernelopt.losses.offset_models import OffsetModel
from kernelopt.modelling.ranges import require_squarable


def checked_weights(sample_weight: Any, size: int) -> Array:
    weights = as_vector(sample_weight, "sample_weight", size)
    if (weights < 0).any():
        row = int(np.argmin(weights))
        raise InputError(
            f"sample_weight is negative ({weights[row]:g}) at row {row}. "
            "Weights must be at least 0; a weight of 0 leaves the row out."
        )
    with np.errstate(over="ignore"):
        total = weights.sum()
    if not 0 < total < np.inf:
        raise InputError(
            f"sample_weight sums to {total:g}. It must have a finite sum, and some weight "
            "must be above zero."
        )
    return weights


def checked_targets(y: Any, loss: Loss, size: int) -> Array:
    """Labels as they are, or real targets as floats, one for each row."""
    if y is None:
        raise InputError(
            f"The loss {loss!r} needs targets, but y is None. Pass y, or use a loss for "
            "unlabelled data, such as losses.OneClass(nu)."
        )
    if isinstance(loss, JointLoss) and loss.task != "classification":
        y = loss._targets(y)
    terms = summands(loss).terms
    custom = not any(isinstance(part, ClosedForm | OffsetModel) for _, part in terms)
    if loss.task == "classification":
        targets = as_labels(y)
    else:  # with several columns, infinity may stand for a censored end
        targets = as_floats(y, "y", finite=False)
        if not (custom and targets.ndim == 2 and targets.shape[1] > 1):
            require_squarable(as_floats(targets, "y"), "y")
    several = custom and loss.task != "classification"
    if targets.ndim == 2 and targets.shape[1] == 1:
        targets = targets[:, 0]
    if targets.ndim != 1 and not (several and targets.ndim == 2):
        raise InputError(
            f"y has shape {targets.shape}, but the loss {loss!r} takes one value per row. "
            "Solve one problem for each column."
        )
    if len(targets) != size:
        raise InputError(f"y has {len(targets)} rows, but X has {size}. Their lengths must match.")
    return targets


def as_labels(y: Any) -> Array:
    """Class labels of any type, none of them missing."""
    labels = np.asarray(y)
    # NumPy turns a list of text and NaN into text alone.
    raw = np.asarray(y, dtype=object) if labels.dtype.kind == "U" and y is not labels else labels
    if raw.dtype.kind in "fc":
        as_floats(raw, "y")
    elif raw.dtype.kind == "O":
        for row, label in enumerate(raw.ravel()):
            same = label == label  # false for NaN, and neither true nor false for pandas' NA
            if label is None or not (same is True or same is np.True_):
                raise InputError(
                    f"y is missing ({label!r}) at row {row}. Label it or drop the row."
                )
    return labels


def sorted_labels(labels: Array) -> Array:
    try:
        return np.unique(labels)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in labels})
        raise InputError(f"y mixes labels of the types {kinds}. Use one type.") from None


def two_classes(labels: Array, used: Array, loss: Loss) -> Array:
    """The two labels, in order, among the rows that are `used`."""
    classes = sorted_labels(labels[used])
    if len(classes) != 2:
        shown = ", ".join(map(repr, classes[:5].tolist()))
        if len(classes) > 5:
            shown += ", ..."
        found = f"{len(classes)} classes"
        remedy = "For more, use estimators.KernelClassifier; for real targets, a regression loss."
        if len(classes) == 1:
            found = "only one class"
            remedy = "Add rows of the other class, or use losses.OneClass(nu)."
        raise InputError(
            f"The loss {loss!r} needs exactly two classes, but y has {found} ({shown})"
            f"{'' if used.all() else ' among the rows with weight'}. {remedy}"
        )
    return classes
