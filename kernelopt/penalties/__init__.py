"""Penalties on the norm of f, which can be added and scaled, and on the coefficients."""

from kernelopt.penalties.base import Penalty, RadialPenalty
from kernelopt.penalties.coefficients import L1, ElasticNet
from kernelopt.penalties.custom import from_cvxpy
from kernelopt.penalties.radial import Norm, NormBall, Power, SquaredNorm

__all__ = [
    "L1",
    "ElasticNet",
    "Norm",
    "NormBall",
    "Penalty",
    "Power",
    "RadialPenalty",
    "SquaredNorm",
    "from_cvxpy",
]
