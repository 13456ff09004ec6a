"""Matplotlib figures. Each function draws on `ax=`, or on a new figure, and returns the axes."""

from kernelopt.plot.curves import convergence, structural_risk, surrogate_losses
from kernelopt.plot.matrices import gram, spectrum
from kernelopt.plot.models import decision_boundary, regression
from kernelopt.plot.parts import components, kernel_weights
from kernelopt.plot.searches import heat_map, path

__all__ = [
    "components",
    "convergence",
    "decision_boundary",
    "gram",
    "heat_map",
    "kernel_weights",
    "path",
    "regression",
    "spectrum",
    "structural_risk",
    "surrogate_losses",
]
