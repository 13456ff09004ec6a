"""Searches for a false certificate, with an oracle in mpmath as the judge.

    python tests/proof/search.py --candidates 100000 --jobs 2
    python tests/proof/search.py --general    # with constraints, derivatives and several functions
    python tests/proof/search.py --joint      # with joint losses
    python tests/proof/search.py --grouped    # with sums of norms, and bounds on risks
    python tests/proof/search.py --learned    # with Learned kernels
    python tests/proof/search.py --seed 1234 --problems 1    # one problem again

The exit status is 1 if anything fails. Installing gmpy2 makes the oracle faster.
"""

import argparse
import functools
import math
import sys
import warnings
from pathlib import Path

from joblib import Parallel, delayed

sys.path.insert(0, str(Path(__file__).parents[1]))

from proof.general_trial import GeneralTrial, GroupedTrial
from proof.joint_trial import JointTrial
from proof.learned_trial import LearnedTrial
from proof.trial import Report, Trial

#: Candidates for each small problem, and the seconds after which its solve is cut short.
PER_PROBLEM, TIME_LIMIT = 50, 0.25
KINDS = {
    "general": GeneralTrial,
    "joint": JointTrial,
    "grouped": GroupedTrial,
    "learned": LearnedTrial,
}


def search(seeds, *, kind=None, per_problem=PER_PROBLEM, time_limit=TIME_LIMIT):
    """The report on these problems. It runs in this process, so it sees a test's patches."""
    report, trial = Report(), KINDS[kind] if kind else Trial
    for seed in seeds:
        with warnings.catch_warnings(action="ignore"):
            report.add(trial(seed).run(per_problem, time_limit))
    return report


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--candidates", type=int, default=100_000, help="judge at least so many")
    parser.add_argument("--problems", type=int, help="try so many seeds instead")
    parser.add_argument("--seed", type=int, default=0, help="the first problem's seed")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    for kind in KINDS:
        parser.add_argument(f"--{kind}", action="store_const", const=kind, dest="kind")
    parser.add_argument("--time-limit", type=float, default=TIME_LIMIT, help="for each solve")
    options = parser.parse_args(arguments)
    report, first = Report(), options.seed
    task = delayed(functools.partial(search, kind=options.kind))
    with Parallel(options.jobs, return_as="generator") as parallel:
        while (missing := options.candidates - report.counts["candidates"]) > 0:
            seeds = range(first, first + (options.problems or math.ceil(missing / PER_PROBLEM)))
            for found in parallel(task([seed], time_limit=options.time_limit) for seed in seeds):
                report.add(found)
                if sys.stderr.isatty():
                    done = f"{report.counts['candidates']:,} candidates"
                    print(f"{done}, {len(report.failures):,} failures", end="\r", file=sys.stderr)
            first = seeds.stop
            if options.problems or len(report.failures) > options.candidates:
                break
    print(report)
    return int(bool(report.failures))


if __name__ == "__main__":
    sys.exit(main())
