"""Kernel methods as convex optimisation: any loss, proven optimal."""

import importlib
from types import ModuleType

from kernelopt import kernels, losses, moved, penalties
from kernelopt.base.errors import KerneloptError, NotCertifiedWarning, NotPSDError
from kernelopt.base.version import __version__ as __version__
from kernelopt.certificate import Certificate
from kernelopt.certifying import certify
from kernelopt.modelling.minimize import Minimize
from kernelopt.modelling.problem import Problem
from kernelopt.modelling.unknowns import Function, Variable
from kernelopt.program import to_cvxpy
from kernelopt.solution import Solution, Status, load
from kernelopt.solving import solve

__all__ = [
    "Certificate",
    "Function",
    "KerneloptError",
    "Minimize",
    "NotCertifiedWarning",
    "NotPSDError",
    "Problem",
    "Solution",
    "Status",
    "Variable",
    "certify",
    "kernels",
    "load",
    "losses",
    "penalties",
    "solve",
    "to_cvxpy",
]

#: Modules that import scikit-learn, Matplotlib or Hypothesis, and so wait until they are used.
_ON_DEMAND = ("capacity", "estimators", "plot", "svm", "testing", "tuning")


def __getattr__(name: str) -> ModuleType:
    if name in _ON_DEMAND or name in moved.MODULES:
        return importlib.import_module(f"kernelopt.{name}")
    raise AttributeError(f"module 'kernelopt' has no attribute {name!r}")
