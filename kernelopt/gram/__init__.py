"""From a kernel and rows to blocks, products, factors and the check for PSD."""

from kernelopt.gram.base import Gram, Strip
from kernelopt.gram.source import GramSource, make_gram

__all__ = ["Gram", "GramSource", "Strip", "make_gram"]
