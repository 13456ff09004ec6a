"""Small and many-class problems beside scikit-learn's SVC: fitting, predicting one row, saving.

    python benchmarks/small.py DATA_FOLDER

The folder holds letter.npz, magic.npz and shuttle.npz. Times include the certificate. A gap is
that of all pairs together, relative to their objectives; scikit-learn's is by `svm.audit`.
"""

import argparse
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import sklearn.svm
from sklearn.datasets import load_iris

from kernelopt import NotCertifiedWarning, losses, svm
from kernelopt.estimators import KernelClassifier

C = 10
#: Beyond this many pairs, auditing scikit-learn's model one pair at a time takes minutes.
MOST_AUDITED = 400


def rows_of(folder, name, size):
    with np.load(folder / f"{name}.npz") as data:
        chosen = np.random.default_rng(0).permutation(len(data["y"]))[:size]
        X, y = data["X"][chosen].astype(float), data["y"][chosen]
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def classes(count):
    return np.random.default_rng(0).normal(size=(10 * count, 5)), np.arange(10 * count) % count


def least_times(calls, clock, seconds=2.0):
    """The least time of each call. They take turns, so that all meet the same machine."""
    best, deadline = [np.inf] * len(calls), time.perf_counter() + seconds
    for turn in range(1000):
        if turn >= 2 and time.perf_counter() > deadline:
            break
        for index, call in enumerate(calls):
            began = clock()
            call()
            best[index] = min(best[index], clock() - began)
    return best


def gap(model, X, y):
    certificate = getattr(model, "certificate_", None)
    if certificate is None and len(model.intercept_) <= MOST_AUDITED:
        certificate = svm.audit(model, X, y)
    return (
        "" if certificate is None else f", gap {certificate.gap / certificate.primal_objective:.0e}"
    )


def compare(name, X, y, clock):
    models = sklearn.svm.SVC(C=C), svm.SVC(C=C), KernelClassifier(C=C)
    fits = least_times([lambda model=model: model.fit(X, y) for model in models], clock)
    rows = least_times([lambda model=model: model.predict(X[:1]) for model in models], clock, 0.3)
    cells = [f"{1e3 * t:,.1f} ms{gap(model, X, y)}" for t, model in zip(fits, models, strict=True)]
    print(f"| Fitting {name} | {' | '.join(cells)} |")
    print(f"| Predicting one row | {' | '.join(f'{1e3 * t:.2f} ms' for t in rows)} |", flush=True)


def saving(clock):
    model, (X, y) = KernelClassifier(C=C), classes(50)
    with tempfile.TemporaryDirectory() as folder:
        calls = [lambda: model.fit(X, y), lambda: model.save(Path(folder) / "model.kopt")]
        fit, save = least_times(calls, clock)
    print(
        f"Saving 50 classes, with their calibration: {1e3 * save:.0f} ms, or {save / fit:.1f} fits"
    )


def limits():
    X, y = classes(500)
    for options in ({}, {"loss": losses.Logistic()}, {"multiclass": "ovr"}):
        KernelClassifier(**options).fit(*classes(3))
        model = KernelClassifier(time_limit=2, memory="100MB", **options)
        with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
            began = time.perf_counter()
            model.fit(X, y)
            seconds = time.perf_counter() - began
            certified = np.mean([each.certified for each in model.certificates_])
            model = KernelClassifier(**model.get_params(deep=False))
            tracemalloc.start()
            model.fit(X, y).predict(X[:200])
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        print(
            f"500 classes within 2 s and 100 MB, {options}: {seconds:.1f} s, {peak / 1e6:.0f} MB, "
            f"{certified:.1%} certified"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args()
    folder, clock = options.folder, time.process_time if options.cpu_time else time.perf_counter
    print("| Work | scikit-learn | `svm.SVC` | `KernelClassifier` |\n|---|---|---|---|")
    compare("iris", *load_iris(return_X_y=True), clock)
    for name, size in [("magic", 200), ("magic", 1000), ("shuttle", 10_000), ("letter", 1000)]:
        compare(f"{size:,} rows of {name}", *rows_of(folder, name, size), clock)
    compare("all of letter", *rows_of(folder, "letter", None), clock)
    compare("500 classes of 10 rows", *classes(500), clock)
    saving(clock)
    limits()


if __name__ == "__main__":
    main()
