"""Support for numba code. Importing this package imports numba, so do it only when needed."""

from kernelopt.compiled.jit import compiled, compiled_in_order, inlined

__all__ = ["compiled", "compiled_in_order", "inlined"]
