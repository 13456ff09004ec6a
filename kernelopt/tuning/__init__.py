"""Model selection: solutions along a path of lam, and validation over a grid or by gradients."""

from kernelopt.tuning.descent import descend
from kernelopt.tuning.paths import Path, path
from kernelopt.tuning.results import Tuning, TuningWarning
from kernelopt.tuning.search import tune

__all__ = ["Path", "Tuning", "TuningWarning", "descend", "path", "tune"]
