"""Keeps alive the modules of earlier releases, which their pickles and users' programs name."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: Each module that has gone, and the one that has its names now.
MODULES = {
    "errors": "base.errors",
    "estimators.polish": "solving",
    "problem": "modelling.problem",
    "sharing": "batch",
    "sharing.bank": "batch.expansions",
    "sharing.jobs": "batch.jobs",
    "storage.scaling": "kernels.scaling",
}
#: The names in those modules that went elsewhere or changed, as "module:name".
NAMES = {
    "estimators.polish:carry_out_and_polish": "solving:minimise",
    "sharing.bank:Bank": "batch.expansions:Expansions",
    "sharing.jobs:_Dormant": "batch.jobs:released_problem",
}
#: The attributes of estimators that have another name now.
ATTRIBUTES = {"_bank": "_expansions", "team_options": "options", "solutions_": "_solutions"}


class Renamed:
    """Gives an unpickled object's attributes their present names."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore = getattr(super(), "__setstate__", vars(self).update)
        restore({ATTRIBUTES.get(name, name): value for name, value in state.items()})


def _look_up(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    place, _, new = NAMES.get(f"{module}:{name}", f"{MODULES[module]}:{name}").partition(":")
    return getattr(importlib.import_module(f"kernelopt.{place}"), new)


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "kernelopt" or module not in MODULES:
            return None
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("kernelopt.")
        vars(module)["__getattr__"] = lambda name: _look_up(old, name)


sys.meta_path.append(_Finder())
