"""Changes to a problem that must not change its solution, beyond what the gaps allow."""

import numpy as np
import pandas as pd
import pytest
from cases import GAUSSIAN, allowed_difference, make, objective
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from kernelopt import losses, solve

problems = st.builds(
    make,
    st.sampled_from(
        [losses.Hinge(), losses.Squared(), losses.Logistic(), losses.EpsilonInsensitive(0.1)]
    ),
    rows=st.integers(30, 70),
    seed=st.integers(0, 10**6),
    C=st.sampled_from([0.01, 1, 100]),
    fit_intercept=st.booleans(),
)
quick = settings(max_examples=20)


def assert_same(first, second, X, Z=None):
    assert objective(first) == pytest.approx(objective(second), rel=2e-6)
    values = [
        s.decision_function(rows) - s.intercept
        for s, rows in ((first, X), (second, X if Z is None else Z))
    ]
    np.testing.assert_allclose(*values, rtol=0, atol=allowed_difference(first, second))


@quick
@given(problems, st.sampled_from(["primal", "dual", "newton"]))
def test_backends_agree(problem, backend):
    assert_same(solve(problem), solve(problem, backend=backend), problem.X)


@quick
@given(problems)
def test_integer_weights_equal_repeated_rows(problem):
    counts = np.arange(len(problem.y)) % 3 + 1
    repeated = problem.replace(
        X=np.repeat(problem.X, counts, axis=0), y=np.repeat(problem.y, counts)
    )
    assert_same(solve(problem.replace(sample_weight=counts)), solve(repeated), problem.X)


@quick
@given(problems, st.sampled_from(["auto", "primal", "dual"]))
def test_zero_weight_equals_deletion(problem, backend):
    kept = np.flatnonzero(np.arange(len(problem.y)) % 4)
    weights = np.isin(np.arange(len(problem.y)), kept)
    weighted = solve(problem.replace(sample_weight=weights), backend=backend)
    assert_same(weighted, solve(problem.replace(X=problem.X[kept], y=problem.y[kept])), problem.X)
    assert set(weighted.support) <= set(kept)
    assert not weighted.dual[~weights].any()
    by_hand = GAUSSIAN(problem.X, problem.X[weighted.support]) @ weighted.coef[weighted.support]
    np.testing.assert_allclose(
        weighted.decision_function(problem.X), by_hand + weighted.intercept, atol=1e-9
    )


@quick
@given(problems)
def test_row_order_changes_nothing(problem):
    order = np.random.default_rng(0).permutation(len(problem.y))
    assert_same(
        solve(problem), solve(problem.replace(X=problem.X[order], y=problem.y[order])), problem.X
    )


@pytest.mark.parametrize("names", [("bad", "good"), (False, True), (3, 7), (-2.5, -1.0)])
def test_label_names_change_nothing(names):
    problem = make(losses.Hinge())
    renamed = solve(problem.replace(y=[names[int(each > 0)] for each in problem.y]))
    plain = solve(problem)
    np.testing.assert_array_equal(renamed.coef, plain.coef)
    assert renamed.predict(problem.X).tolist() == [
        names[int(each > 0)] for each in plain.predict(problem.X)
    ]


@quick
@given(problems, st.sampled_from([np.asarray, sparse.csr_array]))
def test_a_far_origin_changes_no_gaussian_fit(problem, container):
    far = problem.X + 1e8
    first, second = solve(problem.replace(X=container(far))), solve(problem.replace(X=far - 1e8))
    assert_same(first, second, container(far), far - 1e8)


@pytest.mark.parametrize(
    "container",
    [sparse.csr_matrix, sparse.coo_array, pd.DataFrame, np.asfortranarray, np.ndarray.tolist],
)
def test_any_container_gives_the_same_fit(container):
    problem = make(losses.Hinge())
    given_as = container(problem.X)
    assert_same(
        solve(problem),
        solve(problem.replace(X=given_as, y=pd.Series(problem.y))),
        problem.X,
        given_as,
    )


def test_data_frame_columns_match_by_name():
    problem = make(losses.Squared())
    frame = pd.DataFrame(problem.X, columns=["a", "b", "c"])
    solution = solve(problem.replace(X=frame).replace(C=2))
    np.testing.assert_array_equal(solution.predict(frame[["c", "a", "b"]]), solution.predict(frame))
    with pytest.raises(ValueError, match="columns"):
        solution.predict(frame.rename(columns={"a": "z"}))
