"""Runs, times and tabulates benchmarks. A fit in a fresh process has a peak memory of its own."""

import argparse
import importlib.util
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import datasets
import numpy as np

HAS_INTELEX = importlib.util.find_spec("sklearnex") is not None
LIBRARIES = ["scikit-learn", "intelex"][: 1 + HAS_INTELEX]
#: Work that takes longer than this many seconds is run once; shorter work, three times.
_LONG = 8.0


@dataclass
class Result:
    seconds: float
    gap: float
    megabytes: float = np.nan

    def __str__(self):
        return f"{self.seconds:.3g} s, {self.gap:.0e}, {self.megabytes:,.0f} MB"


def timed(work, repeats=3, long=_LONG):
    """The median seconds of `work()`, and its last result."""
    times = []
    while len(times) < repeats and max(times, default=0) < long:
        result = None  # frees the last run's memory
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def in_turns(works, repeats):
    """The median seconds of each. Taking turns exposes short works to the same noise."""
    times = [[] for _ in works]
    for _ in range(repeats):
        for work, own in zip(works, times, strict=True):
            if sum(own) < 2 * _LONG:
                own.append(timed(work, 1)[0])
    return [statistics.median(own) for own in times]


def peak_megabytes():
    """The process's peak resident memory, the interpreter and the data included."""
    if sys.platform == "linux":  # unlike getrusage, this is not inherited from the parent
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 976.5625
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return np.nan


def apart(function, *arguments, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


class Table:
    """Prints Markdown, a row at a time."""

    def __init__(self, title, *columns):
        print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")

    def row(self, *cells):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def run_suites(doc, suites, plot):
    """The command line of a script with these suites, and `plot(folder, path)`."""
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="a folder of .npz data sets")
    parser.add_argument("--only", nargs="*", choices=suites, default=list(suites))
    parser.add_argument("--plot", metavar="FILE", help="where to draw the gap against time")
    arguments = parser.parse_args()
    datasets.announce(arguments.folder)
    for name in arguments.only:
        suites[name](arguments.folder)
    if arguments.plot:
        plot(arguments.folder, arguments.plot)
