"""The problems of a multiclass fit share one copy of X, and are whole problems all the same."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from kernelopt import Problem, kernels, solve
from kernelopt.estimators import KernelClassifier

X, Y = make_blobs(600, n_features=400, centers=6, random_state=0)


def fit():
    return KernelClassifier(kernel=kernels.Linear()).fit(X, Y)


def test_six_classes_do_not_hold_x_five_times():
    fit()  # so that nothing is imported or compiled below
    tracemalloc.start()
    try:
        problems = [each.problem for each in fit().solutions_]
        assert [problem.classes.size for problem in problems] == [2] * 15
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert X.nbytes < held < 1.5 * X.nbytes
    assert sum(problem.X.nbytes for problem in problems) == 5 * X.nbytes
    assert len(pickle.dumps(problems)) < 1.1 * X.nbytes


@pytest.mark.parametrize(
    "again", [lambda p: p, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p, 4))]
)
def test_the_problem_of_a_pair_is_that_of_its_rows(again):
    solution = fit().solutions_[-1]
    problem, rows = again(solution.problem), Y >= 4
    assert type(problem) is Problem
    np.testing.assert_array_equal(problem.X, X[rows])
    np.testing.assert_array_equal(problem.y, Y[rows])
    assert not problem.X.flags.writeable
    assert not problem.y.flags.writeable
    for changes in ({}, {"kernel": kernels.Gaussian(1e-4)}):
        plain = Problem(X[rows], Y[rows], kernel=problem.kernel, loss=problem.loss, C=problem.C)
        found, expected = (solve(again(each.replace(**changes))) for each in (problem, plain))
        assert found.certificate.primal_objective == pytest.approx(
            expected.certificate.primal_objective, rel=1e-5
        )
