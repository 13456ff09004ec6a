"""Joint losses in a Minimize, against hand-written cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from joint.parts import (
    ListNet,
    OwnSoftmax,
    Smoothed,
    Space,
    agrees,
    classes,
    cox_by_pairs,
    cvxpy_cox,
    cvxpy_multinomial,
    multinomial,
    optimum,
    survival,
)

from kernelopt import (
    Function,
    KerneloptError,
    Minimize,
    NotCertifiedWarning,
    Variable,
    certify,
    kernels,
    load,
    losses,
    solve,
    to_cvxpy,
)

GAUSSIAN = kernels.Gaussian(0.5)
X, LABELS = classes(24)
T, Y = survival(20)
WEIGHTS = np.random.default_rng(1).choice([0, 0.3, 1, 2.5], 24)


def softmax_of(own_kernels, weights=None):
    functions, spaces = [Function(k) for k in own_kernels], [Space(k, X) for k in own_kernels]
    risk = losses.Multinomial()([f(X) for f in functions], LABELS).mean(weights)
    return functions, risk, spaces, cvxpy_multinomial([s.values for s in spaces], LABELS, weights)


def ridge(parts, lam=0.01):
    return lam * sum(each.square if isinstance(each, Space) else each.norm() ** 2 for each in parts)


def weighted_with_three_kernels():
    fs, risk, spaces, own = softmax_of([GAUSSIAN, kernels.Linear(), kernels.Laplace(0.3)], WEIGHTS)
    return Minimize(risk + ridge(fs)), optimum(own + ridge(spaces))


def constraints_that_see_the_common_intercept():
    (f, g, h), risk, (a, b, c), own = softmax_of([GAUSSIAN] * 3)
    limits = [f(X[:6]) <= g(X[:6]), h(X) >= 1, f(X[:1]) == 0.5]
    theirs = [a.values[:6] <= b.values[:6], c.values >= 1, a.values[0] == 0.5]
    return Minimize(risk + ridge([f, g, h]), limits), optimum(own + ridge([a, b, c]), theirs)


def other_penalties():
    (f, g, h), risk, (a, b, c), own = softmax_of([GAUSSIAN] * 3)
    problem = Minimize(risk + 0.03 * f.norm() + 0.01 * g.norm() ** 3, [h.norm() <= 0.7])
    return problem, optimum(own + 0.03 * a.norm + 0.01 * b.norm**3, [c.norm <= 0.7])


def a_reference_class_and_variables():
    f, g, c, a, b, d = (
        Function(GAUSSIAN),
        Function(GAUSSIAN),
        Variable(2),
        Space(GAUSSIAN, X),
        Space(GAUSSIAN, X),
        cp.Variable(2),
    )
    risk = losses.Multinomial()([0.0, f(X) + X @ c, g(X) + X[:, 0]], LABELS).sum()
    own = 24 * cvxpy_multinomial([np.zeros(24), a.values + X @ d, b.values + X[:, 0]], LABELS)
    return Minimize(risk + ridge([f, g], 0.3) + 0.2 * c[0]), optimum(
        own + ridge([a, b], 0.3) + 0.2 * d[0]
    )


def beside_a_hinge():
    fs, risk, spaces, own = softmax_of([GAUSSIAN] * 3)
    signs = np.where(X[:, 0] > 0, 1, -1)
    risk += 0.5 * losses.Hinge()(fs[0](X), signs).mean()
    own += 0.5 * cp.mean(cp.pos(1 - cp.multiply(signs, spaces[0].values)))
    return Minimize(risk + ridge(fs)), optimum(own + ridge(spaces))


def cox_in_strata_with_covariates():
    f, c, a, d = Function(GAUSSIAN), Variable(2), Space(GAUSSIAN, T), cp.Variable(2)
    p, q, halves = f(T) + T[:, :2] @ c, a.values + T[:, :2] @ d, (slice(0, 10), slice(10, 20))
    risk = sum(losses.Cox()(p[s], Y[s]).mean() for s in halves)
    return Minimize(risk + ridge([f])), optimum(
        sum(cvxpy_cox(q[s], Y[s]) for s in halves) + ridge([a])
    )


def cox_whose_intercept_another_risk_sets():
    f, a = Function(GAUSSIAN), Space(GAUSSIAN, T)
    risk = losses.Cox()(f(T), Y).mean(WEIGHTS[:20]) + losses.Absolute()(f(T), 3 + T[:, 0]).mean()
    own = cvxpy_cox(a.values, Y, WEIGHTS[:20]) + cp.mean(cp.abs(a.values - 3 - T[:, 0]))
    return Minimize(risk + ridge([f]), [f(T) <= 3.5]), optimum(own + ridge([a]), [a.values <= 3.5])


def additive_cox_under_a_sum_of_norms():
    fs = [Function(GAUSSIAN) for _ in range(3)]
    spaces = [Space(GAUSSIAN, T[:, [j]]) for j in range(3)]
    risk = losses.Cox()(sum(f(T[:, [j]]) for j, f in enumerate(fs)), Y).mean()
    own = cvxpy_cox(sum(s.values for s in spaces), Y) + 0.02 * cp.square(
        sum(s.norm for s in spaces)
    )
    return Minimize(risk + 0.02 * sum(f.norm() for f in fs) ** 2), optimum(own)


def a_bound_on_a_joint_risk():
    fs, risk, spaces, own = softmax_of([GAUSSIAN] * 3)
    return Minimize(ridge(fs), [risk <= 0.5]), optimum(ridge(spaces), [own <= 0.5])


def a_users_softmax():
    fs, _, spaces, own = softmax_of([GAUSSIAN] * 3)
    risk = OwnSoftmax()([f(X) for f in fs], np.array(["a", "b", "c"])[LABELS]).mean()
    return Minimize(risk + ridge(fs)), optimum(own + ridge(spaces))


def a_users_loss_under_a_norm_and_constraints():
    f, a, y = Function(GAUSSIAN), Space(GAUSSIAN, X), np.exp(X[:, 0])
    own = (y.sum() * cp.log_sum_exp(a.values) - y @ a.values) / 24 + 0.05 * a.norm
    problem = Minimize(ListNet()(f(X), y).mean() + 0.05 * f.norm(), [np.diff(f(X[:5])) >= 0])
    return problem, optimum(own, [cp.diff(a.values[:5]) >= 0])


@pytest.mark.parametrize(
    "case",
    [
        weighted_with_three_kernels, constraints_that_see_the_common_intercept, other_penalties,
        a_reference_class_and_variables, beside_a_hinge, cox_in_strata_with_covariates,
        cox_whose_intercept_another_risk_sets, additive_cox_under_a_sum_of_norms,
        a_bound_on_a_joint_risk, a_users_softmax, a_users_loss_under_a_norm_and_constraints,
    ],
)  # fmt: skip
def test_it_equals_cvxpy_and_is_certified_again(case):
    problem, expected = case()
    solution = solve(problem, backend="newton")
    assert agrees(solution, expected)
    assert solution[problem.objective] == pytest.approx(solution.certificate.primal_objective)
    assert certify(problem, solution).certified


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("loss", [losses.Cox(), losses.Multinomial(), Smoothed()], ids=repr)
def test_the_cvxpy_programs_have_the_same_optimum(loss, form):
    functions, problem = multinomial(X[:9], LABELS[:9], GAUSSIAN, 0.05, 1 + WEIGHTS[:9])
    if not isinstance(loss, losses.Multinomial):
        y, f = Y[:9] if isinstance(loss, losses.Cox) else X[:9, 0], functions[0]
        problem = Minimize(loss(f(T[:9]) + T[:9, 0], y).mean(1 + WEIGHTS[:9]) + ridge([f], 0.05))
    program = to_cvxpy(problem, form)
    program.problem.solve("CLARABEL")  # cvxpy 1.7 returns a support function's value less exactly
    assert agrees(solve(problem), program.problem.solution.opt_val)
    assert program.solution(tol=1e-5).status == "optimal"


def test_a_saved_solution_is_certified_again_and_warm_starts(tmp_path):
    functions, problem = multinomial(X, LABELS, GAUSSIAN, 0.01)
    (solution := solve(problem)).save(tmp_path / "model.kopt")
    loaded = load(tmp_path / "model.kopt")
    assert (loaded["f2"](X) == solution[functions[1]](X)).all()
    assert certify(problem, loaded).certified
    assert not certify(multinomial(X, LABELS, GAUSSIAN, 0.011)[1], loaded).certified
    assert len(solve(problem, warm_start=loaded).history) == 1


def test_a_time_limit_leaves_true_bounds():
    problem = multinomial(X, LABELS, GAUSSIAN, 0.01)[1]
    with pytest.warns(NotCertifiedWarning, match="time_limit"):
        found = solve(problem, time_limit=0).certificate
    assert found.lower_bound <= solve(problem).certificate.primal_objective <= found.upper_bound
    assert found.upper_bound == pytest.approx(np.log(3))


def test_a_price_on_what_the_loss_ignores_is_unbounded():
    f, c = Function(GAUSSIAN, fit_intercept=False), Variable(name="level")
    with pytest.warns(NotCertifiedWarning, match="level"):
        solution = solve(Minimize(losses.Cox()(f(T) + c, Y).mean() + ridge([f]) + c))
    assert solution.status == "unbounded"


def test_a_risk_has_its_value_on_new_rows():
    f = Function(GAUSSIAN)
    solution = solve(Minimize(losses.Cox()(f(T), Y).mean() + ridge([f])))
    new, y = survival(15, seed=3)
    assert solution[losses.Cox()(f(new), y).sum()] == pytest.approx(
        cox_by_pairs(solution[f](new), y)
    )


def test_describe_writes_the_loss_of_whole_vectors():
    problem = multinomial(X, LABELS, GAUSSIAN, 0.01)[1]
    text = problem.describe()
    assert "w_1 L_1(p_1, y_1)" in text
    assert "p_1 = [f1(X_1), f2(X_1), f3(X_1)]" in text
    assert "sum u_1,2 = 0 (for b_f2)" in text
    assert "b_f3 = 0 (redundant)" in text
    assert problem._repr_latex_().count("{") == problem._repr_latex_().count("}")


F = Function(GAUSSIAN)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: losses.Multinomial()(F(X), LABELS), "a function for each class"),
        (lambda: losses.Multinomial()([F(X), F(X)], LABELS), "It got 2, but y has 3"),
        (lambda: losses.Multinomial()([F(X)] * 3, LABELS).mean(LABELS != 1), "Label 1 .* no row"),
        (lambda: losses.Multinomial()([F(X)] * 3, LABELS[1:]), "y has 23 rows"),
        (lambda: losses.Multinomial()([F(X), F(X[1:]), 0], LABELS), "do not match"),
        (lambda: losses.Multinomial()(X, LABELS), "called on an expression"),
        (lambda: losses.Cox()([F(T)], Y), "one expression"),
        (lambda: losses.Cox()(F(T), Y[:, 0]), "two columns"),
        (lambda: losses.Cox()(F(T), Y[:, ::-1]), r"as \(time, event\)"),
        (lambda: losses.Cox()(F(T), Y * [1, 0]).mean(), "No row with weight has an event"),
        (lambda: losses.Cox()(F(T), Y) * Y[:, 0], "no value for each entry"),
        (lambda: losses.Squared()(F(T), 0) + losses.Cox()(F(T), Y), "mean"),
        (lambda: Minimize(losses.Cox()(F(T), Y)), "mean"),
        (lambda: 2 * losses.Cox(), "cannot be scaled"),
        (lambda: losses.Squared() + losses.Cox(), "cannot be scaled"),
        (lambda: ListNet()(F(X), X[:, 0] ** 2).mean(1 + WEIGHTS), "`value` .* does not take them"),
        (
            lambda: to_cvxpy(Minimize(ListNet()(F(X), 1).sum() + ridge([F])), "primal"),
            "`expression`",
        ),
        (lambda: solve(multinomial(X, LABELS, GAUSSIAN, 1)[1], backend="smo"), "couples many"),
    ],
)
def test_refusals_name_their_cause(write, message):
    with pytest.raises(KerneloptError, match=message):
        write()
