"""The answers to many problems on one data set, held as arrays until one of them is asked for."""

from kernelopt.fits.sequence import Fits
from kernelopt.fits.subsets import Subsets
from kernelopt.fits.table import Table

__all__ = ["Fits", "Subsets", "Table"]
