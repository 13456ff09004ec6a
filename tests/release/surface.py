"""The public names with their signatures, and the command's options, as JSON values."""

import argparse
import dataclasses
import enum
import importlib
import inspect
import tempfile
from pathlib import Path

import numpy as np

import kernelopt
from kernelopt import Problem, capacity, kernels, losses, penalties, tuning
from kernelopt.cli.arguments import make_parser

MODULES = (
    "", ".capacity", ".cli", ".estimators", ".kernels", ".losses", ".penalties", ".plot", ".svm",
    ".testing", ".testing.strategies", ".tuning",
)  # fmt: skip
_PROTOCOLS = {"__call__", "__len__", "__getitem__", "__iter__", "__bool__", "__float__"}
_PROTOCOLS |= {"__add__", "__radd__", "__mul__", "__rmul__", "__pow__"}


def exports():
    modules = (importlib.import_module(f"kernelopt{name}") for name in MODULES)
    return {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}


def returned():
    """An object of each class that users are handed but do not import."""
    X, y, kernel = np.arange(8.0).reshape(4, 2), [0, 0, 1, 1], kernels.Gaussian(0.1)
    problem = Problem(X, y, kernel=kernel, loss=losses.Hinge(), C=10)
    solution = kernelopt.solve(problem)
    with tempfile.TemporaryDirectory() as folder:
        solution.save(Path(folder, "model"))
        loaded = kernelopt.load(Path(folder, "model"))
    return {
        "Problem()": problem,
        "solve()": solution,
        "solve().certificate.kkt": solution.certificate.kkt,
        "solve().history[0]": solution.history[0],
        "solve().margin_rows()": solution.margin_rows(),
        "load().problem": loaded.problem,
        "to_cvxpy()": kernelopt.to_cvxpy(problem, "dual"),
        "tuning.path()": tuning.path(problem, [0.1]),
        "capacity.report()": capacity.report(solution),
        "kernels.from_function()": kernels.from_function(np.dot),
        "kernel + kernel": kernel + kernel,
        "kernel * kernel": kernel * kernels.Linear(),
        "2 * kernel": 2 * kernel,
        "kernel ** 2": kernel**2,
        "losses.from_function()": losses.from_function(np.subtract),
        "losses.from_cvxpy()": losses.from_cvxpy(np.subtract),
        "loss + loss": losses.Squared() + losses.Absolute(),
        "penalties.from_cvxpy()": penalties.from_cvxpy(abs),
        "penalty + penalty": penalties.Norm() + penalties.SquaredNorm(),
    }


def parameters(function):
    """Each as [name, kind], and then its default's repr if it has one."""
    return [
        [p.name, p.kind.name.lower(), *([] if p.default is p.empty else [repr(p.default)])]
        for p in inspect.signature(function).parameters.values()
    ]


def _is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("kernelopt")


def _members(kind, skipped):
    """A class's methods with their parameters, and its attributes with None."""
    found = {}
    for base in reversed(kind.__mro__):
        if not _is_ours(base) or base in skipped:
            continue
        fields = dataclasses.fields(base) if dataclasses.is_dataclass(base) else ()
        names = [*vars(base), *(field.name for field in fields)]
        names += base.__members__ if issubclass(base, enum.Enum) else []
        for name in names:
            # scikit-learn puts these methods into each subclass.
            generated = name.startswith("set_") and name.endswith("_request")
            if (name[0] != "_" or name in _PROTOCOLS) and not generated:
                value = getattr(kind, name, None)
                is_method = inspect.isroutine(value) and callable(value) and _is_ours(value)
                found[name] = parameters(value) if is_method else None
    return found


def names(*, inherited):
    """Each public name, with its parameters if it can be called.

    Without `inherited`, what a class has from another public one is listed only under that one.
    """
    exported, found = exports(), {}
    classes = {value for value in exported.values() if isinstance(value, type)}
    skipped = set() if inherited else classes
    for name, value in exported.items():
        found[name] = parameters(value) if inspect.isfunction(value) else None
        if isinstance(value, type):
            if _is_ours(value.__init__) and not issubclass(value, enum.Enum):
                found[name] = parameters(value)
            members = _members(value, skipped - {value})
            found |= {f"{name}.{member}": each for member, each in members.items()}
    for name, value in returned().items():
        members = dict.fromkeys(attributes(value)) | _members(type(value), skipped)
        found |= {f"{name}: {member}": each for member, each in members.items()}
    return found


def attributes(value):
    return sorted(name for name in getattr(value, "__dict__", ()) if name[0] != "_")


def options(parser=None, command="kernelopt"):
    """Each flag of each command; a positional argument goes by its place."""
    found, place = {}, 0
    for action in (parser or make_parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                found |= options(inner, f"{command} {name}")
            continue
        place += not action.option_strings
        for flag in action.option_strings or [f"argument {place}"]:
            found[f"{command} {flag}"] = {
                "nargs": action.nargs,
                "default": action.default,
                "required": action.required,
                "choices": action.choices and list(action.choices),
            }
    return found
