"""Every kernel through `solve`, and what becomes of an indefinite one."""

import dataclasses
import os
import pickle
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF
from sklearn.neighbors import kneighbors_graph

from kernelopt import NotPSDError, Problem, kernels, losses, penalties, solve
from kernelopt.base.errors import InputError, TooLargeError

RANDOM = np.random.default_rng(0)
X = RANDOM.random((20, 2)) * 3
Y = np.arange(14) % 2
STRINGS = ["".join(RANDOM.choice(list("abc "), size)) for size in range(19)] + ["字ab"]
GRAPHS = [nx.gnp_random_graph(3 + i % 5, 0.5, seed=i) for i in range(20)]
TREES = [("a", *(("b", letter) for letter in text)) for text in STRINGS]
BAGS = [X[i : i + 1 + i % 3] for i in range(20)]
GAUSSIAN, SIGMOID = kernels.Gaussian(1), kernels.Sigmoid(0.5, -1)
METHODS = ("clip", "flip", "shift")

CASES = [
    (kernels.Matern(nu=2.5), X),
    (kernels.RationalQuadratic(), X),
    (kernels.Periodic(period=2), X),
    (kernels.LengthScales(GAUSSIAN, [1, 2]), X),
    (kernels.Normalized(kernels.Exp(kernels.Linear())) * kernels.Columns(GAUSSIAN, 1) ** 2, X),
    (kernels.ChiSquared() + 0.5 * kernels.Intersection(), X),
    (kernels.from_function(RBF()), X),
    (kernels.Dissimilarity(np.not_equal), list(range(20))),
    (kernels.Deformed(GAUSSIAN, X, neighbors=3), X),
    *((kernels.Repaired(SIGMOID, method), X) for method in METHODS),
    (kernels.MeanEmbedding(GAUSSIAN), BAGS),
    (kernels.Mapped(GAUSSIAN, len) * kernels.Words(), STRINGS),
    (kernels.Normalized(kernels.Spectrum(2) + 2 * kernels.WeightedDegree(3)), STRINGS),
    (kernels.Substrings(3, 0.5) + kernels.Matching(len, 2), STRINGS),
    (kernels.Mismatch(3), STRINGS),
    (kernels.Normalized(kernels.Subsequences(2)), STRINGS),
    (kernels.Deformed(kernels.Spectrum(2), STRINGS[8:], neighbors=2), STRINGS),
    (kernels.WeisfeilerLehman(2), GRAPHS),
    (kernels.ShortestPath(), GRAPHS),
    (kernels.Subtree(0.5), TREES),
    (kernels.Diffusion(nx.cycle_graph(20)), list(range(20))),
    (kernels.RegularizedLaplacian(nx.path_graph(20)), list(range(20))),
]
each_case = pytest.mark.parametrize(("kernel", "inputs"), CASES, ids=[repr(k) for k, _ in CASES])


@each_case
def test_every_backend_solves_as_on_the_plain_matrix(kernel, inputs):
    problem = Problem(inputs[:14], Y, kernel=kernel, loss=losses.SquaredHinge(), C=1)
    matrix = kernel(inputs, inputs[:14])
    reference = solve(problem.replace(X=matrix[:14], kernel=kernels.Precomputed()))
    for backend in ("smo", "newton", "primal", "dual"):
        solution = solve(problem, backend=backend)
        assert solution.certificate.primal_objective == pytest.approx(
            reference.certificate.primal_objective, rel=3e-6
        )
        expected = matrix @ solution.coef + solution.intercept
        assert_allclose(solution.decision_function(inputs), expected, atol=1e-8)
    copy = pickle.loads(pickle.dumps(solution))
    assert_array_equal(copy.decision_function(inputs), solution.decision_function(inputs))


@each_case
def test_first_order_backends_take_every_kernel_through_its_features(kernel, inputs):
    """With every row as a landmark, the approximation is exact on them."""
    C = 0.5 / kernel.diag(inputs[:14]).max()
    problem = Problem(inputs[:14], Y, kernel=kernel, loss=losses.Hinge(), C=C)
    expected = solve(problem).certificate.primal_objective
    for backend in ("cutting_plane", "sgd"):
        approximated = problem.replace(kernel=kernels.Nystroem(kernel, 14))
        solution = solve(approximated, backend=backend, tol=1e-2)
        assert solution.certificate.primal_objective == pytest.approx(expected, rel=1.1e-2)


@each_case
def test_kernels_are_values_fitted_or_not(kernel, inputs):
    for each in (kernel, kernel.fit(kernel.prepare(inputs))):
        for copy in (pickle.loads(pickle.dumps(each)), dataclasses.replace(each)):
            assert copy == each
            assert hash(copy) == hash(each)
    assert [other == kernel for other, _ in CASES].count(True) == 1


def test_features_are_the_same_in_another_process():
    code = (
        "from kernelopt import kernels as k\n"
        "for kernel in k.Words(), k.Subtree(), k.Spectrum(2):\n"
        "    print(kernel.fit(kernel.prepare(['a b'])).keys.tolist())\n"
    )
    run = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
        check=True,
    )
    here = (kernels.Words(), kernels.Subtree(), kernels.Spectrum(2))
    assert run.stdout.splitlines() == [str(k.fit(k.prepare(["a b"])).keys.tolist()) for k in here]


def problem_with(kernel, inputs=X[:14], **options):
    return Problem(inputs, Y, kernel=kernel, loss=losses.Hinge(), C=1, **options)


@pytest.mark.parametrize("backend", ["smo", "newton", "primal", "dual"])
@pytest.mark.parametrize(
    "kernel",
    [SIGMOID, 2 * SIGMOID + 0.1, kernels.Dissimilarity(lambda x, z: abs(x - z).sum() ** 3)],
)
def test_an_indefinite_kernel_is_refused_with_a_witness(kernel, backend):
    with pytest.raises(NotPSDError, match="Repaired") as caught:
        solve(problem_with(kernel), backend=backend)
    error = caught.value
    assert error.vector @ kernel(error.points) @ error.vector == pytest.approx(error.eigenvalue)
    assert error.eigenvalue < -1e-3


def test_the_certificate_says_how_psd_is_known():
    custom = kernels.from_function(RBF())
    assert solve(problem_with(GAUSSIAN + 1)).certificate.psd == "construction"
    assert solve(problem_with(custom + 1)).certificate.psd == "checked"
    assert solve(problem_with(SIGMOID, penalty=penalties.L1())).certificate.psd == "unneeded"
    points = RANDOM.normal(size=(300, 2))
    large = Problem(points, points[:, 0] > 0, kernel=custom, loss=losses.Hinge(), C=1)
    certificate = solve(large, memory="1MB").certificate
    assert certificate.psd == "sampled"
    assert "samples" in certificate.assumptions[0]


@pytest.mark.parametrize("precomputed", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_repair_follows_the_eigenvalues_in_training_and_prediction(method, precomputed):
    matrix = SIGMOID(X, X[:14])
    values, vectors = np.linalg.eigh(matrix[:14])
    if method == "shift":
        expected = matrix - values[0] * np.eye(20, 14)
    else:
        expected = matrix @ vectors * (values > 0 if method == "clip" else np.sign(values))
        expected = expected @ vectors.T
    kernel = kernels.Repaired(kernels.Precomputed() if precomputed else SIGMOID, method)
    inputs = matrix if precomputed else X
    assert_allclose(kernel(inputs, inputs[:14]), expected, atol=1e-9)
    solution = solve(problem_with(kernel, inputs[:14]))
    decisions = expected @ solution.coef + solution.intercept
    assert_allclose(solution.decision_function(inputs), decisions, atol=1e-8)
    assert_allclose(solution.decision_function(inputs[3:4]), decisions[3:4], atol=1e-8)
    assert method in solution.certificate.assumptions[0]
    assert method in str(solution)


@pytest.mark.parametrize("method", METHODS)
def test_repair_takes_duplicates_and_is_named_from_inside_a_sum(method):
    inputs, kernel = X[np.arange(14) // 2], kernels.Repaired(SIGMOID, method) + GAUSSIAN
    matrix = kernel(inputs)
    assert_allclose(matrix[0], matrix[1], atol=1e-12)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-12
    assert method in solve(problem_with(kernel, inputs)).certificate.assumptions[0]


def test_repair_has_limits():
    assert not kernels.Repaired(kernels.Precomputed())(-np.eye(3)).any()
    with pytest.raises(InputError, match="not symmetric"):
        kernels.Repaired(kernels.Precomputed())([[1, 2], [0, 1]])
    with pytest.raises(TooLargeError, match="L1"):
        kernels.Repaired(SIGMOID)(np.zeros((10**6, 1)))


def test_the_deformed_kernel_gives_laplacian_regularised_least_squares():
    edges = kneighbors_graph(X, 3).toarray()
    edges = np.maximum(edges, edges.T)
    laplacian, gram, lam = np.diag(edges.sum(axis=1)) - edges, GAUSSIAN(X), 0.01
    targets = np.append(RANDOM.normal(size=5), np.zeros(15))
    fit = np.diag(np.arange(20) < 5) / 5
    coef = np.linalg.solve(fit @ gram + lam * (np.eye(20) + 2 * laplacian @ gram), fit @ targets)
    kernel = kernels.Deformed(GAUSSIAN, X, weight=2, neighbors=3)
    problem = Problem(
        X[:5], targets[:5], kernel=kernel, loss=losses.Squared(), lam=lam, fit_intercept=False
    )
    new = RANDOM.random((6, 2)) * 3
    assert_allclose(solve(problem, tol=1e-12).predict(new), GAUSSIAN(new, X) @ coef, atol=1e-6)


def test_deformation_refuses_what_it_cannot_do():
    with pytest.raises(NotPSDError):
        kernels.Deformed(SIGMOID, X)(X)
    with pytest.raises(InputError, match="rounding"):
        kernels.Deformed(kernels.Linear(), 1e6 * X)(X)
    with pytest.raises(InputError, match="only 3 points"):
        kernels.Deformed(GAUSSIAN, X[:3])
    with pytest.raises(InputError, match="columns"):
        kernels.Deformed(GAUSSIAN, X)(X[:, :1])


def test_a_dissimilarity_matrix_trains_and_predicts():
    squares = cdist(X, X[:14], "sqeuclidean")
    solution = solve(problem_with(kernels.Dissimilarity("precomputed", 0.5**0.5), squares[:14]))
    expected = GAUSSIAN(X, X[:14]) @ solution.coef + solution.intercept
    assert_allclose(solution.decision_function(squares), expected, atol=1e-12)
