"""How far large problems go beyond `time_limit` and `memory`, and how soon Ctrl-C stops them.

Each case runs in a process of its own: at a small size, which compiles, then under the limits, and
then with no time limit until this script interrupts it. It runs on Linux.
"""

import argparse
import functools
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
from measure import Table, peak_megabytes
from scipy import sparse

from kernelopt import Problem, kernels, losses, penalties, solve
from kernelopt.base.errors import TooLargeError
from kernelopt.estimators import KernelClassifier

#: Each takes a function that scales its large sizes, and returns a fit that takes the limits.
CASES = {}
#: Seconds after which a fit that ignores Ctrl-C is killed.
_PATIENCE = 30


def case(name):
    return lambda make: CASES.setdefault(name, make)


def labelled(rows, columns):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    return X, np.where(X[:, 0] + X[:, 1] ** 2 + random.normal(size=rows) > 1, 1, -1)


def texts(count, length, letters="ACGT"):
    random = np.random.default_rng(0)
    X = ["".join(random.choice(list(letters), length)) for _ in range(count)]
    return X, np.arange(count) % 2 * 2 - 1


def solving(data, kernel, loss, *, options=None, **model):
    problem = Problem(*data, kernel=kernel, loss=loss, **(model or {"C": 1}))
    return lambda **limits: solve(problem, **limits, **(options or {})).status


@case("500 classes of 10 rows")
def many_classes(size):
    X, y = labelled(10 * size(500), 5)[0], np.arange(10 * size(500)) % size(500)
    return lambda **limits: KernelClassifier(**limits).fit(X, y) and "fitted"


@case("NuHinge, 200,000 rows")
def nu_hinge(size):
    data = labelled(size(200_000), 20)
    return solving(data, kernels.Gaussian(0.05), losses.NuHinge(0.5), lam=None)


@case("Subsequences, 60 strings of 2,000")
def subsequences(size):
    return solving(texts(60, size(2000)), kernels.Subsequences(3), losses.Hinge())


@case("Spectrum(12), 200 strings of 50,000")
def spectrum(size):
    return solving(texts(200, size(50_000)), kernels.Spectrum(12), losses.Hinge())


@case("Substrings(20), 100 strings of 10,000")
def substrings(size):
    return solving(texts(100, size(10_000)), kernels.Substrings(20), losses.Hinge())


@case("Mismatch(8, 2), 100 strings of 5,000")
def mismatch(size):
    return solving(texts(100, size(5000)), kernels.Mismatch(8, 2), losses.Hinge())


def linear(loss, size):
    return solving(labelled(size(2_000_000), 20), kernels.Linear(), loss)


for each in losses.Hinge(), losses.Logistic(), losses.Squared():
    CASES[f"Linear, {type(each).__name__}, 2,000,000 x 20"] = functools.partial(linear, each)


@case("Linear, sparse, 1,000,000 x 100,000")
def linear_sparse(size):
    rows, columns, random = size(1_000_000), size(100_000), np.random.default_rng(0)
    X = sparse.random_array((rows, columns), density=20 / columns, format="csr", rng=random)
    y = np.where(X @ random.normal(size=columns) + random.normal(size=rows) > 0, 1, -1)
    return solving((X, y), kernels.Linear(), losses.Hinge())


@case("Nystroem of rank 5,000, 20,000 rows")
def nystroem(size):
    kernel = kernels.Nystroem(kernels.Gaussian(0.05), size(5000))
    return solving(labelled(size(20_000), 20), kernel, losses.Hinge())


@case("Repaired, 4,000 rows")
def repaired(size):
    kernel = kernels.Repaired(kernels.Sigmoid(0.1, 1.0))
    return solving(labelled(size(4000), 20), kernel, losses.Hinge())


def large(kernel, loss, model, size):
    X, y = labelled(size(200_000), 20)
    return solving((X, None if loss.task == "novelty" else y), kernel, loss, **model)


for label, *parts in [
    ("OneClass", losses.OneClass(0.5), {"lam": None}),
    ("NuInsensitive", losses.NuInsensitive(0.5), {}),
    ("Logistic", losses.Logistic(), {}),
    ("L1", losses.Hinge(), {"penalty": penalties.L1(), "lam": 1e-4}),
]:
    CASES[f"{label}, 200,000 rows"] = functools.partial(large, kernels.Gaussian(0.05), *parts)


def by_cvxpy(solver, size):
    options = {"backend": "dual", "solver": solver}
    kernel, data = kernels.Gaussian(0.05), labelled(max(size(750), 400), 20)
    return solving(data, kernel, losses.Hinge(), options=options | {"tol": 1e-14}, C=1e3)


for each in "CLARABEL", "ECOS", "SCS", "OSQP", "HIGHS":
    CASES[f"cvxpy, {each}, 750 rows"] = functools.partial(by_cvxpy, each)


@case("Subsequences, 6 strings of 200,000")
def long_subsequences(size):
    return solving(texts(6, size(200_000)), kernels.Subsequences(3), losses.Hinge())


@case("Normalized sum with WeightedDegree(20), 400 strings of 5,000")
def string_sum(size):
    kernel = kernels.Normalized(kernels.WeightedDegree(20) + kernels.Spectrum(6))
    return solving(texts(400, size(5000)), kernel, losses.Hinge())


@case("Spectrum(12) in an estimator, 200 strings of 50,000")
def spectrum_estimator(size):
    X, y = texts(200, size(50_000))[0], np.arange(200) % 3
    kernel = kernels.Spectrum(12)
    return lambda **limits: KernelClassifier(kernel=kernel, **limits).fit(X, y) and "fitted"


def graphs(count, nodes):
    X = [nx.gnm_random_graph(nodes, 3 * nodes, seed) for seed in range(count)]
    return X, np.arange(count) % 2


@case("WeisfeilerLehman(30), 100 graphs of 2,000 nodes")
def weisfeiler_lehman(size):
    return solving(graphs(100, size(2000)), kernels.WeisfeilerLehman(30), losses.Hinge())


@case("ShortestPath, 10 graphs of 10,000 nodes")
def shortest_path(size):
    return solving(graphs(10, size(10_000)), kernels.ShortestPath(), losses.Hinge())


@case("Diffusion, 5,000 nodes")
def diffusion(size):
    kernel = kernels.Diffusion(graphs(1, size(5000))[0][0])
    return solving((range(100), np.arange(100) % 2), kernel, losses.Hinge())


@case("RandomFourier of rank 300,000, 1,000 rows")
def fourier(size):
    kernel = kernels.RandomFourier(kernels.Gaussian(0.05), size(300_000))
    return solving(labelled(size(1000), 3), kernel, losses.Hinge())


@case("A function that takes 1 ms a pair, 2,000 rows")
def slow_function(size):
    def slow(X, Z):
        time.sleep(1e-3 * len(X) * len(Z))
        return X @ Z.T

    kernel = kernels.from_function(slow, vectorized=True)
    return solving(labelled(size(2000), 20), kernel, losses.Hinge())


@case("The PSD check, 8,000 rows")
def checked(size):
    kernel = kernels.from_function(lambda X, Z: (1 + X @ Z.T / 20) ** 2, vectorized=True)
    return solving(labelled(size(8000), 20), kernel, losses.Hinge())


def _measure(name, limits):
    """The child's part. Each line that it prints is one that `_run` waits for."""
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    CASES[name](lambda large: large // 50)(**limits)
    fit = CASES[name](lambda large: large)
    Path("/proc/self/clear_refs").write_text("5")  # the peak is now what is resident
    before, began, cpu = peak_megabytes(), time.perf_counter(), time.process_time()
    try:
        outcome = fit(**limits)
    except TooLargeError as error:
        outcome = f"refused: {error}"
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    print(f"{seconds:.1f} s|{cpu:.1f} s|{peak_megabytes() - before:,.0f} MB|{outcome}", flush=True)
    if input() == "again":
        try:
            fit = CASES[name](lambda large: large)  # nothing that the first fit cached
            print("started", flush=True)
            fit(memory=limits["memory"])
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        except TooLargeError:
            pass


def _run(name, arguments):
    command = [sys.executable, __file__, *sys.argv[1:], "--child", name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as child:
        cells = child.stdout.readline().strip().split("|", 3)
        if len(cells) < 4:
            return ["", "", "", "failed", ""]
        print("again" if arguments.interrupt_after else "end", file=child.stdin, flush=True)
        if not child.stdout.readline():
            return [*cells, ""]
        time.sleep(arguments.interrupt_after)
        child.send_signal(signal.SIGINT)
        sent = time.perf_counter()
        signal.signal(signal.SIGALRM, lambda *_: child.kill())
        signal.alarm(_PATIENCE)
        answer, delay = child.stdout.readline(), time.perf_counter() - sent
        if not signal.alarm(0):
            return [*cells, f"over {_PATIENCE} s"]
        return [*cells, f"{delay:.1f} s" if answer else "had ended"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help="run the cases whose names hold one of these")
    parser.add_argument("--time-limit", type=float, default=2.0)
    parser.add_argument("--memory", default="100MB")
    parser.add_argument("--interrupt-after", type=float, default=1.5, help="seconds; 0 for never")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        _measure(arguments.child, {"time_limit": arguments.time_limit, "memory": arguments.memory})
        return
    title = f"time_limit={arguments.time_limit:g}, memory={arguments.memory}"
    table = Table(title, "Case", "Time", "CPU time", "Extra memory", "Outcome", "Ctrl-C")
    for name in CASES:
        if not arguments.only or any(word in name for word in arguments.only):
            table.row(name, *_run(name, arguments))


if __name__ == "__main__":
    main()
