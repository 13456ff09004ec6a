"""Checks for your own kernels, losses and penalties. They work in pytest and in a script.

They need Hypothesis: pip install ".[testing]".
"""

from kernelopt.testing import strategies  # first, since it explains a missing Hypothesis
from kernelopt.testing.kernels import check_kernel
from kernelopt.testing.losses import check_loss
from kernelopt.testing.penalties import check_penalty

__all__ = ["check_kernel", "check_loss", "check_penalty", "strategies"]
