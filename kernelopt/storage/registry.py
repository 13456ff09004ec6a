"""The only classes that a model file may name, under names that do not depend on modules."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Iterator

from kernelopt import kernels, losses, penalties
from kernelopt.kernels.counts import Recounted

FAMILIES: dict[str, type] = {
    "kernel": kernels.Kernel,
    "loss": losses.Loss,
    "penalty": penalties.Penalty,
}
ESTIMATOR_MODULES = ("estimators", "svm")


def family(kind: type) -> str | None:
    return next((name for name, base in FAMILIES.items() if issubclass(kind, base)), None)


def part_name(kind: type) -> str | None:
    """The stored name of one of the library's parts, such as "kernel.Gaussian"."""
    module = kind.__module__
    ours = module.startswith("kernelopt.") and not module.startswith("kernelopt.testing")
    if kind is Recounted or not (ours and dataclasses.is_dataclass(kind) and family(kind)):
        return None
    return f"{family(kind)}.{kind.__name__.lstrip('_')}"


def stored_fields(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.init]


def _descendants(kind: type) -> Iterator[type]:
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield child
        yield from _descendants(child)


def imported_parts() -> dict[str, type]:
    kinds = (kind for base in FAMILIES.values() for kind in _descendants(base))
    return {name: kind for kind in kinds if (name := part_name(kind))}


def all_parts() -> dict[str, type]:
    """Also those in modules that wait until they are used."""
    for package in (losses, penalties, kernels):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    return imported_parts()


def part_class(name: str) -> type | None:
    return imported_parts().get(name) or all_parts().get(name)


def estimator_class(name: str) -> type | None:
    """The exported estimator with a name such as "svm.SVC"."""
    prefix, _, export = name.partition(".")
    if prefix not in ESTIMATOR_MODULES:
        return None
    module = importlib.import_module(f"kernelopt.{prefix}")
    kind = getattr(module, export) if export in module.__all__ else None
    return kind if hasattr(kind, "_stored") else None


def estimator_name(kind: type) -> str | None:
    names = (f"{prefix}.{kind.__name__}" for prefix in ESTIMATOR_MODULES)
    return next((name for name in names if estimator_class(name) is kind), None)
