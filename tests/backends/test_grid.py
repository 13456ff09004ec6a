"""Every built-in loss with every penalty. `--full-grid` runs all cases instead of a sample."""

import itertools

import numpy as np
import pytest
from cases import LOSSES, PENALTIES, WHOLE_MODELS, make, objective

from kernelopt import certify, losses, penalties, solve

PAIRS = [*itertools.product(LOSSES, PENALTIES), *((m, PENALTIES[0]) for m in WHOLE_MODELS)]
VARIANTS = list(itertools.product([False, True], repeat=2))


def pytest_generate_tests(metafunc):
    cases = [(*pair, *variant) for pair in PAIRS for variant in VARIANTS]
    if not metafunc.config.getoption("--full-grid"):  # each pair once, in a seeded variant
        random = np.random.default_rng(0)
        cases = [(*pair, *VARIANTS[random.integers(4)]) for pair in PAIRS]
    metafunc.parametrize(("loss", "penalty", "weighted", "intercept"), cases, ids=str)


def test_all_backends_certify_one_objective(loss, penalty, weighted, intercept):
    if isinstance(loss, losses.HardMargin) and isinstance(penalty, penalties.NormBall):
        penalty = penalties.NormBall(500)  # large enough to hold a separating function
    weights = np.random.default_rng(1).integers(0, 4, 40) if weighted else None
    problem = make(loss, penalty=penalty, sample_weight=weights, fit_intercept=intercept)
    backends = ["primal", "dual", "newton"]
    if problem._form.loss.pieces is not None and isinstance(penalty, penalties.RadialPenalty):
        backends.append("smo")
    solutions = [solve(problem, backend=backend) for backend in backends]
    for solution in solutions:
        assert solution.status == "optimal"
        assert solution.certificate.relative_gap <= 1e-6
        assert objective(solution) == pytest.approx(objective(solutions[0]), rel=3e-6, abs=2e-6)
        assert all(
            other.certificate.dual_objective <= objective(solution) + 1e-12 for other in solutions
        )
        again = certify(
            problem, solution.coef, solution.intercept, solution.dual, offsets=solution.offsets
        )
        assert again.certified
