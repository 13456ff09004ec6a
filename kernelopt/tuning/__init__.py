"""Model selection: solutions along a path of lam, and validation over a grid."""

from kernelopt.tuning.paths import Path, path
from kernelopt.tuning.results import Tuning, TuningWarning
from kernelopt.tuning.search import tune

__all__ = ["Path", "Tuning", "TuningWarning", "path", "tune"]
