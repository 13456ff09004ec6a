"""Many fits on one data set: the kernel work that they share, and the threads that run them."""

from kernelopt.batch.grams import SharedGram
from kernelopt.batch.pool import Pool

__all__ = ["Pool", "SharedGram"]
