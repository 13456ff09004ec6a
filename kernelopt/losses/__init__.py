"""Convex losses l(p, y). Add them, scale them by positive numbers, or write your own."""

from kernelopt.losses.base import Loss, piecewise
from kernelopt.losses.classification import (
    DWD,
    Exponential,
    HardMargin,
    Hinge,
    Logistic,
    SmoothedHinge,
    SquaredHinge,
)
from kernelopt.losses.cox import Cox
from kernelopt.losses.custom import from_cvxpy, from_function
from kernelopt.losses.joint import JointLoss
from kernelopt.losses.multinomial import Multinomial
from kernelopt.losses.offset_models import EnclosingBall, NuHinge, NuInsensitive, OneClass
from kernelopt.losses.regression import (
    Absolute,
    EpsilonInsensitive,
    Expectile,
    Huber,
    LogCosh,
    Pinball,
    Poisson,
    Squared,
    SquaredEpsilonInsensitive,
)

__all__ = [
    "DWD",
    "Absolute",
    "Cox",
    "EnclosingBall",
    "EpsilonInsensitive",
    "Expectile",
    "Exponential",
    "HardMargin",
    "Hinge",
    "Huber",
    "JointLoss",
    "LogCosh",
    "Logistic",
    "Loss",
    "Multinomial",
    "NuHinge",
    "NuInsensitive",
    "OneClass",
    "Pinball",
    "Poisson",
    "SmoothedHinge",
    "Squared",
    "SquaredEpsilonInsensitive",
    "SquaredHinge",
    "from_cvxpy",
    "from_function",
    "piecewise",
]
