"""String kernels compared by cross-validated accuracy.

    python examples/strings.py          # generated DNA, with a motif planted in half of it
    python examples/strings.py FILE     # lines of "label<TAB>text", or an .npz with X and y

With more than two labels, the first in sorted order is told from the rest.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_score

from kernelopt import kernels
from kernelopt.estimators import KernelClassifier

CANDIDATES = (
    kernels.Spectrum(1),
    kernels.Spectrum(5),
    kernels.Substrings(5, decay=0.8),
    kernels.WeightedDegree(6),
)


def generate(size=300):
    """Random DNA. Half has a motif, with one letter mutated, at one of three places."""
    random = np.random.default_rng(0)
    letters, labels = random.choice(list("ACGT"), (size, 40)), np.arange(size) % 2
    for row in np.flatnonzero(labels):
        motif, start = np.array(list("TATAATGCGC")), random.integers(10, 13)
        motif[random.integers(len(motif))] = random.choice(list("ACGT"))
        letters[row, start : start + len(motif)] = motif
    return ["".join(row) for row in letters], labels


def read(path):
    if Path(path).suffix == ".npz":
        with np.load(path) as file:
            return file["X"].tolist(), file["y"]
    lines = Path(path).read_text(encoding="utf-8").split("\n")
    labels, _, texts = zip(*(line.partition("\t") for line in lines if line), strict=True)
    return list(texts), np.array(labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", help="lines of label<TAB>text, or an .npz with X and y")
    path = parser.parse_args().file
    texts, labels = generate() if path is None else read(path)
    first = labels == np.unique(labels)[0]
    print(f"{len(texts):,} strings; the larger class is {max(first.mean(), 1 - first.mean()):.1%}")
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for kernel in CANDIDATES:
        model = KernelClassifier(kernel=kernels.Normalized(kernel), C=10)
        scores = cross_val_score(model, texts, first, cv=folds, error_score="raise")
        print(f"{scores.mean():6.1%}  {kernel}")


if __name__ == "__main__":
    main()
