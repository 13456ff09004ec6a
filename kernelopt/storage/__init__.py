"""Saved models. The modules here are imported only when a file is written or read."""

import os
from collections.abc import Mapping
from typing import Any


def load(path: str | os.PathLike[str], *, functions: Mapping[str, Any] | None = None) -> Any:
    """Reads the solution or the estimator that `save` or `kernelopt fit` wrote. It runs no code.

    The result predicts exactly as the original did. Its certificate is the stored one; its
    `verify` method computes a new one from the training data.

    Args:
        path: The model file.
        functions: Your own code, which a file never holds: each function under its name, and
            each object of your own kernel, loss or penalty class under the class's name.
            Prediction needs the kernel's, and `verify` needs them all.

    Raises:
        KerneloptError: If the file is damaged, foreign or too new, or its kernel needs a function
            that was not passed, or one that was passed gives other values than the saved ones.
            The message gives that function's name.
    """
    from kernelopt.storage.models import read

    return read(path, functions)[0]
