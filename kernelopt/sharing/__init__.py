"""Many fits on one data set: the kernel work that they share, and the threads that run them."""

from kernelopt.sharing.grams import SharedGram
from kernelopt.sharing.team import Team, warm_start

__all__ = ["SharedGram", "Team", "warm_start"]
