"""Judges candidates. Nothing here trusts, or imports, a solver."""

from kernelopt.certificate.choosing import judge_of
from kernelopt.certificate.judge import Judge, Verdict
from kernelopt.certificate.report import KKT, Certificate

__all__ = ["KKT", "Certificate", "Judge", "Verdict", "judge_of"]
