"""Writes api.md from the package: `python docs/api.py`. A test compares the two.

mkdocs also loads this file as a hook, which adds the full docstrings to the built page.
"""

import dataclasses
import functools
import importlib
import inspect
import re
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
MODULES = (
    "", ".kernels", ".losses", ".penalties", ".tuning", ".estimators", ".svm", ".capacity", ".plot",
    ".testing", ".testing.strategies", ".cli",
)  # fmt: skip
#: Classes that users are handed, but do not import.
RETURNED = {
    "fitted.FittedFunction": "solution[f]",
    "sensitivity.leaving_out.LeftOut": "solution.leave_one_out()",
    "certificate.report.KKT": "certificate.kkt",
    "program.Program": "to_cvxpy()",
    "tuning.descent.Descent": "tuning.descend()",
}
#: Classes that only the library makes, so that their attributes matter and not their arguments.
RESULTS = {"Solution", "Certificate", "Tuning", "Path", "Bound", "Ranking", "Report", "Shattering"}
#: The presets document the arguments that they inherit, which mkdocstrings cannot see.
INHERITED = """
    options:
      docstring_options: {warn_unknown_params: false, warn_missing_types: false}"""
INTRODUCTION = """\
# API

Every public name, with its signature and the start of its docstring. `help(name)` shows the rest,
as does the [built site](architecture.md#checks). `python docs/api.py` writes this page.
"""


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("kernelopt")


def summary(value):
    return " ".join(inspect.getdoc(value).split("\n\n")[0].split())


def signature(value):
    if isinstance(value, type) and value.__module__.startswith("kernelopt.svm"):
        return "(...)"  # those of the installed scikit-learn
    if isinstance(value, type) and not is_ours(value.__init__):
        return ""
    kept = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(value).parameters.values()
        if each.name != "self" and each.name[0] != "_"
    ]
    return str(inspect.Signature(kept))


def members(kind, listed):
    """Its documented methods and properties, but not those of another class on the page."""
    bases = [base for base in kind.__mro__ if is_ours(base)]
    if any(base in listed for base in bases[1:]):  # a part, which only fills in its base's methods
        inherited = {name for base in bases[1:] if base in listed for name in dir(base)}
        names = [name for name in vars(kind) if name not in inherited]
    else:
        names = dict.fromkeys(name for base in bases for name in vars(base))
    for name in names:
        value = getattr(kind, name, None)
        if name[0] == "_" or re.fullmatch(r"set_\w+_request|[gs]et_params", name):
            continue
        if isinstance(value, property | functools.cached_property) and value.__doc__:
            yield name, summary(value)
        elif inspect.isroutine(value) and is_ours(value) and value.__doc__:
            yield name + signature(value), summary(value)


def entry(name, value, listed, said, handed=False):
    handed = handed or name in RESULTS
    text = f"- `{name}{'' if handed else signature(value)}`: {summary(value)}"
    if handed and dataclasses.is_dataclass(value):
        names = [f"`{each.name}`" for each in dataclasses.fields(value) if each.name[0] != "_"]
        text += f" It has {', '.join(names)}." if names else ""
    yield text
    if not isinstance(value, type) or value.__module__.startswith("kernelopt.svm"):
        return
    found = list(members(value, listed))
    yield from (f"    - `.{each[0]}`: {each[1]}" for each in found if each not in said)
    if again := [f"`.{each[0].partition('(')[0]}`" for each in found if each in said]:
        yield f"    - As above: {', '.join(again)}."
    said.update(found)


def page():
    modules = [importlib.import_module(f"kernelopt{name}") for name in MODULES]
    exports = {m: {name: getattr(m, name) for name in m.__all__} for m in modules}
    listed = {each for names in exports.values() for each in names.values()}
    lines, said = [INTRODUCTION.rstrip()], set()
    for module, names in exports.items():
        lines += ["", f"## `{module.__name__}`", ""]
        for name, value in names.items():
            lines += () if inspect.ismodule(value) else entry(name, value, listed, said)
    lines += ["", "## What they return", ""]
    for path, source in RETURNED.items():
        module, name = f"kernelopt.{path}".rsplit(".", 1)
        kind = getattr(importlib.import_module(module), name)
        lines += entry(source, kind, listed, said, handed=True)
    return "\n".join(lines) + "\n"


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != PAGE.name:
        return markdown
    top = importlib.import_module("kernelopt")
    names = [f".{name}" for name in top.__all__ if not inspect.ismodule(getattr(top, name))]
    names += [*(f".{path}" for path in RETURNED), *(m for m in MODULES[1:-2] if m != ".svm")]
    names += [f".svm.{name}{INHERITED}" for name in top.svm.__all__]
    blocks = (f"::: kernelopt{name}" for name in names)
    return "\n\n".join([markdown, "## In full", *blocks])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
