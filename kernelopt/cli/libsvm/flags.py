"""svm-train's and svm-predict's flags, as a hint of the options that do the same."""

import re
from collections.abc import Sequence
from itertools import pairwise

#: For -s and for -t, with svm-train's defaults where they are not kernelopt's.
_LOSSES = (
    "hinge", "nu-hinge:nu={n}", "one-class:nu={n}", "epsilon-insensitive:epsilon={p}",
    "nu-insensitive:nu={n}",
)  # fmt: skip
_KERNELS = (
    "linear", "polynomial:degree={d},gamma={g},coef0={r}", "gaussian:gamma={g}",
    "sigmoid:gamma={g},coef0={r}", "precomputed",
)  # fmt: skip
_DEFAULTS = {"n": "0.5", "p": "0.1", "d": "3", "g": "GAMMA", "r": "0"}
_PLAIN = {"c": "--C {}", "m": "--memory {}MB", "v": "--cv {}"}
_REMARKS = {
    "e": "-e is nearest to --tol, which is a relative gap.",
    "v": "Cross-validation is `kernelopt tune`.",
    "q": "Progress is shown only for long runs, and never with --no-progress.",
}
#: scikit-learn's names for the same parameters.
_NAMED = {"--c": "c", "-C": "c", "--cost": "c", "--gamma": "g", "--degree": "d", "--coef0": "r"}
_NAMED |= {"--nu": "n", "--epsilon": "p"}


def hint(arguments: Sequence[str]) -> str:
    """Lines to follow an error about these arguments; none if they hold no such flag."""
    given, options = {}, []
    for word, following in pairwise([*arguments, ""]):
        name, _, value = word.partition("=")
        if name in _NAMED:
            given[_NAMED[name]] = value or following
        elif flag := re.fullmatch(r"-([bcdegmnpqrstv])([\d.][\d.eE+-]*)?", name):
            given[flag[1]] = flag[2] or value or following
        elif flag := re.fullmatch(r"-w([+-]?\d+)", word):
            options.append(f"--class-weight {flag[1]}={following}")
    # A parameter that comes without -s or -t shows which is meant.
    loss = given.get("s", "3" if "p" in given else "1" if "n" in given else None)
    kernel = given.get("t", "1" if given.keys() & {"d", "r"} else "2" if "g" in given else None)
    for option, forms, chosen in (("kernel", _KERNELS, kernel), ("loss", _LOSSES, loss)):
        if chosen in tuple("01234"):
            options.append(f"--{option} {forms[int(chosen)].format(**_DEFAULTS | given)}")
    options += [_PLAIN[flag].format(value) for flag, value in given.items() if flag in _PLAIN]
    options += ["--probabilities"] * (given.get("b", "0") != "0")
    lines = [f"Here, that is written: {' '.join(options)}"] * bool(options)
    if "GAMMA" in "".join(options):
        lines.append("svm-train's default for GAMMA is 1 / the number of features.")
    lines += [_REMARKS[flag] for flag in given if flag in _REMARKS]
    return "".join(f"{line}\n" for line in lines)
