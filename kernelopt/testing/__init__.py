"""Checks for your own kernels, losses and penalties. They work in pytest and in a script.

`check_kernel` and `strategies` need Hypothesis: pip install ".[testing]".
"""

import importlib
from types import ModuleType

from kernelopt.testing.kernels import check_kernel
from kernelopt.testing.losses import check_loss
from kernelopt.testing.penalties import check_penalty

__all__ = ["check_kernel", "check_loss", "check_penalty", "strategies"]


def __getattr__(name: str) -> ModuleType:
    if name == "strategies":
        return importlib.import_module("kernelopt.testing.strategies")
    raise AttributeError(f"module 'kernelopt.testing' has no attribute {name!r}")
