"""Libraries that are slow to import, as stand-ins that import them at first use."""

import importlib
from functools import cached_property
from types import ModuleType
from typing import Any


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def _module(self) -> ModuleType:
        return importlib.import_module(self._name)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # tools that inspect a module must not set off the import
            raise AttributeError(attribute)
        return getattr(self._module, attribute)


cp: Any = _Module("cvxpy")
exact: Any = _Module("kernelopt.compiled.exact")
linalg: Any = _Module("scipy.linalg")
sparse: Any = _Module("scipy.sparse")
special: Any = _Module("scipy.special")
sums: Any = _Module("kernelopt.gram.sums")
