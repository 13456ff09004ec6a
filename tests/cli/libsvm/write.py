"""Writes this folder's files with LIBSVM's own programs, which must be on the PATH.

The present ones are from LIBSVM 3.37. The data is synthetic.
"""

import os
import subprocess
from pathlib import Path

import numpy as np

#: Each model's data, and its flags.
MODELS = {
    "two": ("two", "-c 4 -g 0.5 -b 1"),
    "three": ("three", "-t 1 -d 2 -g 0.5 -r 1 -c 0.5 -w7 3 -b 1"),
    "nu": ("three", "-s 1 -n 0.5 -g 0.25"),
    "novelty": ("two", "-s 2 -n 0.25 -g 0.125"),
    "epsilon": ("amounts", "-s 3 -t 0 -c 2 -p 0.25"),
    "nu-svr": ("amounts", "-s 4 -c 2 -n 0.4 -g 0.5"),
    "sigmoid": ("two", "-t 3 -g 0.5 -r -1"),
    "precomputed": ("gram", "-t 4 -c 2"),
}


def write_rows(path, y, X, first):
    entries = (" ".join(f"{i}:{x:.10g}" for i, x in enumerate(row, first) if x) for row in X)
    Path(path).write_text("".join(f"{a:g} {b}\n" for a, b in zip(y, entries, strict=True)))


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    random = np.random.default_rng(0)
    codes = np.arange(50) % 3
    X = (random.normal(size=(50, 3)) + 1.5 * np.eye(3)[codes]) * (random.random((50, 3)) < 0.85)
    three, amounts = np.array([7, -2, 3])[codes], (np.sin(X[:, 0]) + X[:, 1]).round(2)
    order = random.permutation(30)  # serial numbers need not be in the rows' order
    gram = np.c_[np.r_[order + 1, np.ones(20)], (X.round() @ X.round()[np.argsort(order)].T + 9)]
    data = {"two": (np.where(codes, 1, -1), X, 1), "three": (three, X, 1)}
    data |= {"amounts": (amounts, X, 1), "gram": (three, gram, 0)}
    for name, (y, rows, first) in data.items():
        write_rows(f"{name}.train", y[:30], rows[:30], first)
        write_rows(f"{name}.test", y[30:], rows[30:], first)
    for name, (source, flags) in MODELS.items():
        lines = [f"svm-train -q -e 1e-9 {flags} {source}.train {name}.model"]
        lines += [f"svm-predict -q {source}.test {name}.model {name}.predicted"]
        if "-b 1" in flags:
            lines += [f"svm-predict -q -b 1 {source}.test {name}.model {name}.probabilities"]
        for line in lines:
            subprocess.run(line.split(), check=True)
