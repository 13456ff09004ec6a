"""Searches for a false certificate, with an oracle in mpmath as the judge.

    python tests/proof/search.py --candidates 100000 --jobs 2
    python tests/proof/search.py --general    # with constraints, derivatives and several functions
    python tests/proof/search.py --joint      # with joint losses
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

from proof.general_trial import GeneralTrial
from proof.joint_trial import JointTrial
from proof.trial import Report, Trial

#: Candidates for each small problem, and the seconds after which its solve is cut short.
PER_PROBLEM, TIME_LIMIT = 50, 0.25


def search(seeds, *, general=False, joint=False, per_problem=PER_PROBLEM, time_limit=TIME_LIMIT):
    """The report on these problems. It runs in this process, so it sees a test's patches."""
    report, kind = Report(), JointTrial if joint else GeneralTrial if general else Trial
    for seed in seeds:
        with warnings.catch_warnings(action="ignore"):
            report.add(kind(seed).run(per_problem, time_limit))
    return report


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--candidates", type=int, default=100_000, help="judge at least so many")
    parser.add_argument("--problems", type=int, help="try so many seeds instead")
    parser.add_argument("--seed", type=int, default=0, help="the first problem's seed")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--general", action="store_true", help="draw problems in the language")
    parser.add_argument("--joint", action="store_true", help="draw problems with joint losses")
    parser.add_argument("--time-limit", type=float, default=TIME_LIMIT, help="for each solve")
    options = parser.parse_args(arguments)
    report, first = Report(), options.seed
    task = delayed(functools.partial(search, general=options.general, joint=options.joint))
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
