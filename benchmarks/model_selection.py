"""Grid searches, pickles, multiclass fits and svmguide1, beside scikit-learn and intelex.

    python benchmarks/model_selection.py [DATA_FOLDER] [--only grid letter ...] [--quick]

Without a folder it runs on generated data, and skips svmguide1. scikit-learn-intelex is used if it
is installed.
"""

import argparse
import pickle
import warnings
from functools import partial
from pathlib import Path

import datasets
import numpy as np
from joblib import Parallel, delayed
from measure import HAS_INTELEX, in_turns, timed
from sklearn import svm as peer
from sklearn.datasets import load_svmlight_files
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.preprocessing import MinMaxScaler

from kernelopt import Problem, kernels, losses, svm, tuning
from kernelopt.estimators import KernelClassifier, compact
from kernelopt.runtime.resources import thread_count

CACHE_MB = 2000
CS, GAMMAS = np.logspace(-2, 3, 11), [0.01, 0.03, 0.1, 0.3, 1.0]


def peers():
    """Each peer's SVC, and the type of input on which it is fastest."""
    found = {"scikit-learn": (peer.SVC, np.float64)}
    if HAS_INTELEX:
        from sklearnex.svm import SVC

        found["intelex"] = SVC, np.float32
    return found


def race(works, repeats):
    """The median seconds of each work as they take turns, and its last result, by name."""
    results = {}
    turns = [lambda name=name: results.update({name: works[name]()}) for name in works]
    return dict(zip(works, in_turns(turns, repeats), strict=True)), results


def libsvm_gap(X, y, C, gamma):
    return svm.audit(peer.SVC(C=C, gamma=gamma, cache_size=CACHE_MB).fit(X, y), X, y).relative_gap


def grid(folder, quick):
    X, y = datasets.load(folder, "magic")
    rows = np.random.default_rng(0).permutation(len(y))[: 400 if quick else 4000]
    X, y, cores = X[rows], datasets.two_classes(y[rows]), thread_count(None)
    folds = list(StratifiedKFold(5).split(X, y))
    print(f"\ngrid: {len(y):,} rows, {len(CS)} C x {len(GAMMAS)} gamma x 5 folds, and a refit")
    train = folds[0][0]
    gaps = Parallel(cores)(
        delayed(libsvm_gap)(X[train], y[train], C, gamma) for C in CS for gamma in GAMMAS
    )
    tol = float(np.median(gaps))
    print(
        f"LIBSVM's relative gap on the first fold: median {tol:.1e}, worst {max(gaps):.1e}, "
        f"mean {np.mean(gaps):.1e}; {np.mean(np.array(gaps) > 1e-4):.0%} of them exceed 1e-4"
    )

    def search(tol):
        problem = Problem(X, y, kernel=kernels.Gaussian(1.0), loss=losses.Hinge(), C=1)
        axes = {"C": CS, "kernel__gamma": GAMMAS}
        return tuning.tune(problem, axes, cv=folds, tol=tol, progress=False)

    def rival(kind, dtype, jobs):
        axes = {"C": CS, "gamma": GAMMAS}
        search = GridSearchCV(kind(cache_size=CACHE_MB), axes, cv=folds, n_jobs=jobs)
        return search.fit(X.astype(dtype), y).cv_results_["mean_test_score"]

    tols = {"LIBSVM's median gap": tol, "the default tol": 1e-4}
    works = {label: partial(search, each) for label, each in tols.items()}
    for name, (kind, dtype) in peers().items():
        # intelex has threads of its own, so it tries both ways to use the cores.
        for jobs in [cores] if kind is peer.SVC else {cores, 1}:
            works[f"{name}, n_jobs={jobs}"] = partial(rival, kind, dtype, jobs)
    times, results = race(works, 1 if quick else 3)
    for label in tols:
        gap = results[label].table["gap"]
        print(
            f"kernelopt at {label}: {times[label]:.2f} s, gap of each point's worst fold: median "
            f"{gap.median():.1e}, worst {gap.max():.1e}; best score {results[label].best_score:.5f}"
        )
    scores = results["LIBSVM's median gap"].scores.ravel()
    for name in list(works)[len(tols) :]:
        apart = np.abs(results[name] - scores).max() * len(y)
        ratios = ", ".join(f"{times[name] / times[label]:.1f} times at {label}" for label in tols)
        print(f"{name}: {times[name]:.2f} s ({ratios}); scores differ by {apart:.0f} rows at most")


def multiclass(folder, name, quick):
    X, y = datasets.load(folder, name)
    rows = np.random.default_rng(0).permutation(len(y))[: 1500 if quick else None]
    train, test = np.split(rows, [len(rows) * 4 // 5])
    options = {"C": 10, "gamma": 1 / X.shape[1], "cache_size": CACHE_MB}
    classes = len(np.unique(y[train]))
    print(f"\n{name}: {classes} classes, fit on {len(train):,} rows and predict {len(test):,}")
    y = np.unique(y, return_inverse=True)[1]

    def fit_and_predict(kind, A, B):
        model = kind(**options).fit(A, y[train])
        return model, model.predict(B)

    works = {
        library: partial(fit_and_predict, kind, X[train].astype(dtype), X[test].astype(dtype))
        for library, (kind, dtype) in ({"kernelopt": (svm.SVC, np.float64)} | peers()).items()
    }
    times, results = race(works, 1 if quick else 9)
    for library, (model, labels) in results.items():
        line = f"{library:<13} {times[library]:6.2f} s ({times[library] / times['kernelopt']:4.1f} "
        line += f"times), accuracy {np.mean(labels == y[test]):.5f}"
        if library != "intelex":
            found = svm.audit(model, X[train], y[train])
            line += f", relative gap {found.gap / found.primal_objective:.1e}"
            line += f" (worst pair {found.relative_gap:.1e})"
        print(line)


def estimator_search(folder, quick):
    print(
        "\ntune and GridSearchCV on a KernelClassifier with balanced class weights: 11 C x 5 folds"
    )
    for name, size in (("magic", 4000), ("letter", 4000), ("shuttle", 10000)):
        X, y = datasets.load(folder, name)
        rows = np.random.default_rng(0).permutation(len(y))[: 400 if quick else size]
        X, y, folds = X[rows], y[rows], list(KFold(5).split(rows))
        model = KernelClassifier(kernel=kernels.Gaussian(1 / X.shape[1]), class_weight="balanced")
        works = {
            "tune": partial(tuning.tune, model, {"C": CS}, X, y, cv=folds, progress=False),
            "GridSearchCV": partial(GridSearchCV(model, {"C": CS}, cv=folds).fit, X, y),
        }
        times, results = race(works, 1 if quick else 3)
        apart = results["tune"].scores - results["GridSearchCV"].cv_results_["mean_test_score"]
        print(
            f"{name}, {len(y):,} rows: {times['tune']:.2f} s and {times['GridSearchCV']:.2f} s; "
            f"scores differ by {np.abs(apart).max() * len(y):.0f} rows at most"
        )


def pickles(folder, quick):
    X, y = datasets.load(folder, "shuttle")
    rows = np.random.default_rng(0).permutation(len(y))[: 1500 if quick else 20000]
    print(f"\npickles, for {len(rows):,} rows of shuttle")
    for model in (peer.SVC(), svm.SVC(), KernelClassifier()):
        model.fit(X[rows], y[rows])
        line = f"{type(model).__module__:<32} {len(pickle.dumps(model)) / 1e3:8,.0f} kB"
        if type(model) is not peer.SVC:
            line += f"; compact {len(pickle.dumps(compact(model))) / 1e3:,.0f} kB"
        print(line)


def svmguide1(folder):
    files = [str(Path(folder) / name) for name in ("svmguide1", "svmguide1.t")]
    X, y, X_test, y_test = load_svmlight_files(files)
    scaler = MinMaxScaler((-1, 1)).fit(X.toarray())
    X, X_test = scaler.transform(X.toarray()), scaler.transform(X_test.toarray())
    print("\nsvmguide1: C = 2, gamma = 2; LIBSVM gets 3,875 test rows right")
    for library, kind in (("kernelopt", svm.SVC), ("scikit-learn", peer.SVC)):
        right = np.sum(kind(C=2, gamma=2).fit(X, y).predict(X_test) == y_test)
        print(f"{library:<13} {right:,} of {len(y_test):,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = ["grid", "estimator", "pickles", "letter", "shuttle", "svmguide1"]
    parser.add_argument("folder", nargs="?", help="with magic, letter and shuttle.npz, svmguide1")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--quick", action="store_true", help="few rows, to see that it runs")
    arguments = parser.parse_args()
    datasets.announce(arguments.folder)
    warnings.simplefilter("ignore", tuning.TuningWarning)
    X, y = datasets.load(None, "shuttle")
    seconds, _ = timed(lambda: svm.SVC().fit(X[:6000], y[:6000] % 3).predict(X[:100]), 1)
    print(f"{thread_count(None)} cores; a first fit, to load or compile code, took {seconds:.1f} s")
    for name in arguments.only:
        if name in (own := {"grid": grid, "estimator": estimator_search, "pickles": pickles}):
            own[name](arguments.folder, arguments.quick)
        elif name != "svmguide1":
            multiclass(arguments.folder, name, arguments.quick)
        elif arguments.folder is not None:
            svmguide1(arguments.folder)


if __name__ == "__main__":
    main()
