"""scikit-learn estimators for any kernel, loss and penalty."""

from kernelopt.estimators.classifier import KernelClassifier
from kernelopt.estimators.compacting import compact
from kernelopt.estimators.novelty import NoveltyDetector
from kernelopt.estimators.regressor import KernelRegressor

__all__ = ["KernelClassifier", "KernelRegressor", "NoveltyDetector", "compact"]
