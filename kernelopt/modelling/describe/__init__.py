"""A problem's primal and dual, written out. Formulas are made as LaTeX, and text from that."""

from kernelopt.modelling.describe.minimize import lines_of_minimize
from kernelopt.modelling.describe.problem import lines_of_problem
from kernelopt.modelling.describe.typeset import as_latex, as_text

__all__ = ["as_latex", "as_text", "lines_of_minimize", "lines_of_problem"]
