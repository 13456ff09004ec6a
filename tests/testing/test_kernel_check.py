"""`check_kernel` finds what is there, and nothing else."""

import dataclasses
import functools
import math
import warnings

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import ExpSineSquared
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel

from kernelopt import NotPSDError, kernels
from kernelopt.base.errors import InputError
from kernelopt.gram.features import FeatureGram
from kernelopt.kernels.base import NotFiniteError
from kernelopt.testing import check_kernel, strategies

WIDE = (1e-6, 1e6)
GAUSSIAN = kernels.Gaussian(1)


def radial(profile, metric):
    return kernels.from_function(lambda X, Z: profile(cdist(X, Z, metric)), vectorized=True)


@functools.cache
def edit_distance(x, z):
    if not (x and z):
        return len(x + z)
    steps = edit_distance(x[1:], z), edit_distance(x, z[1:])
    return min(1 + min(steps), edit_distance(x[1:], z[1:]) + (x[0] != z[0]))


def edit_gaussian(x, z):
    return math.exp(-0.1 * edit_distance(x, z) ** 2)


INDEFINITE = {
    "sigmoid": (kernels.Sigmoid(1, 1), None),
    "chebyshev": (radial(lambda d: np.exp(-d), "chebyshev"), None),
    "squared l1": (radial(lambda d: np.exp(-(d**2)), "cityblock"), None),
    "matern of l1": (radial(lambda d: (1 + 3**0.5 * d) * np.exp(-(3**0.5) * d), "cityblock"), None),
    "ExpSineSquared": (
        kernels.from_function(ExpSineSquared(1, 3)),
        strategies.vectors(dimensions=2),
    ),
    "cube": (radial(lambda d: np.exp(-(d**3)), "euclidean"), None),
    "edit distance": (kernels.from_function(edit_gaussian), strategies.strings()),
}


@pytest.mark.parametrize("name", INDEFINITE)
def test_known_indefinite_kernels_are_caught_on_every_seed(name, request):
    kernel, inputs = INDEFINITE[name]
    for seed in range(20 if request.config.getoption("--full-grid") else 3):
        with pytest.raises(NotPSDError) as caught:
            check_kernel(kernel, inputs, seed=seed)
        error = caught.value
        assert len(error.points) <= 16
        assert error.eigenvalue < -1e-6
        assert np.linalg.norm(error.vector) == pytest.approx(1)
        assert error.vector @ kernel(error.points) @ error.vector == pytest.approx(error.eigenvalue)


def test_the_defaults_reach_five_dimensions_and_forty_points():
    def needs_both(x, z):
        """The eigenvalue along the ones is 1 - (n - 1) / 38.5."""
        return 1.0 if np.array_equal(x, z) else -(len(x) >= 5) / 38.5

    with pytest.raises(NotPSDError) as caught:
        check_kernel(needs_both)
    assert caught.value.points.shape[0] >= 40
    assert caught.value.points.shape[1] >= 5


@pytest.mark.parametrize(
    "inputs",
    [
        None,
        st.text("ab", max_size=4),
        st.lists(st.text("ab", max_size=3), max_size=20),
        ["", "a", "b", "ab", "ba", "bb", "aab"],
    ],
    ids=["guessed", "one input", "whole sets", "data"],
)
def test_a_plain_function_is_checked_on_any_source_of_inputs(inputs):
    with pytest.raises(NotPSDError, match="points: ") as caught:
        check_kernel(lambda x, z: edit_gaussian(x.lower(), z.lower()), inputs)
    assert all(isinstance(point, str) for point in caught.value.points)


def test_a_strategy_of_number_lists_draws_single_vectors():
    with pytest.raises(NotPSDError) as caught:
        check_kernel(ExpSineSquared(1, 3), st.lists(st.integers(0, 3), min_size=2, max_size=2))
    assert caught.value.points.shape[1] == 2


def test_graph_functions_get_graphs():
    with pytest.raises(NotPSDError, match="Graph with"):
        check_kernel(lambda g, h: max(g.number_of_edges(), h.number_of_edges()))


def test_a_precomputed_matrix_is_checked_whole():
    grid = np.indices((4, 4)).reshape(2, -1).T
    with pytest.raises(NotPSDError) as caught:
        check_kernel(kernels.Precomputed(), ExpSineSquared(1, 3)(grid))
    assert caught.value.eigenvalue == pytest.approx(-1.46, abs=0.005)
    check_kernel(kernels.Precomputed(), kernels.Periodic(1, 3)(grid))


def scaled(width, metric):
    scales = np.linspace(1, 2, width)
    return kernels.from_function(
        lambda X, Z: np.exp(-(cdist(X / scales, Z / scales, metric) ** 2)), vectorized=True
    )


L1_GAUSSIAN = INDEFINITE["squared l1"][0]


@pytest.mark.parametrize(
    ("kernel", "width"),
    [
        *((scaled(width, "cityblock"), width) for width in (3, 10, 300, 784, 2048)),
        (lambda x, z: math.exp(-((abs(x[11] - z[11]) + abs(x[7] - z[7])) ** 2)), 12),
        (kernels.Columns(L1_GAUSSIAN, (20, 1100)) + kernels.Columns(GAUSSIAN, (3,)), 1101),
        (0.1 * kernels.Linear() + kernels.LengthScales(L1_GAUSSIAN, [2] * 300), 300),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_kernel_is_tried_at_the_width_that_it_takes(kernel, width):
    with pytest.raises(NotPSDError, match=rf"Tried \d+ sets of vectors of width.* {width},"):
        check_kernel(kernel)


def test_a_pass_says_what_was_tried():
    report = check_kernel(scaled(10, "euclidean"), max_examples=20)
    assert (report.inputs, report.widths, report.sets) == ("vectors", (10,), 20)
    assert "20 sets of vectors of width 10" in repr(report)
    assert check_kernel(GAUSSIAN, max_examples=60).widths == (1, 2, 3, 4, 5, 6)
    report = check_kernel(lambda x, z: x.lower() == z.lower(), max_examples=5)
    assert "5 sets of strings, with" in repr(report)
    assert check_kernel(kernels.Precomputed(), np.eye(3)).largest == 3


@pytest.mark.parametrize("kernel", [GAUSSIAN, kernels.Polynomial(2), kernels.Matern()], ids=repr)
def test_a_wrong_compiled_profile_is_caught(kernel, monkeypatch):
    true = type(kernel).__hints__

    def doubled(self):
        (profile,) = true(self).profiles
        return kernels.Hints(profiles=[dataclasses.replace(profile, gamma=2 * profile.gamma)])

    monkeypatch.setattr(type(kernel), "__hints__", doubled)
    with pytest.raises(AssertionError, match="compiled form"):
        check_kernel(kernel)


def test_a_wrong_product_is_caught(monkeypatch):
    true = FeatureGram.times
    monkeypatch.setattr(FeatureGram, "times", lambda self, weights: 1.01 * true(self, weights))
    with pytest.raises(AssertionError, match=r"compiled form.*K @"):
        check_kernel(kernels.Linear())


class WrongDiagonal(kernels.Gaussian):
    def diagonal(self, X):
        return np.full(len(X), 1.01)


class CentredOnTheBatch(kernels.Linear):
    def encode(self, X):
        return X - X.mean(axis=0)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x, z: x @ z + x[0], "not symmetric.*block of 2"),
        (WrongDiagonal(1), "own diagonal.*block of 1"),
        (CentredOnTheBatch(), "other inputs.*block of 2"),
    ],
)
def test_inconsistency_is_found_and_shrunk(kernel, message):
    with pytest.raises(AssertionError, match=message):
        check_kernel(kernel)


@pytest.mark.parametrize("kernel", [kernels.Exp(kernels.Linear()), lambda x, z: math.exp(x @ z)])
def test_overflow_is_reported_as_such(kernel):
    with pytest.warns(RuntimeWarning, match="overflows"):
        check_kernel(kernel, max_examples=60)
    with pytest.raises(NotFiniteError, match="overflows"):
        check_kernel(kernel, [[1e3], [1.0]])


def test_a_fault_as_small_as_rounding_is_a_warning():
    with pytest.warns(RuntimeWarning, match="Rounding can explain"):
        check_kernel(
            radial(lambda d: np.exp(-(d**2)) - 1e-8 * (d == 0), "euclidean"), max_examples=60
        )


def test_a_kernels_own_error_comes_through():
    with pytest.raises(InputError, match="Pass `inputs`"):
        check_kernel(lambda x, z: x.colour)
    with pytest.raises(AttributeError, match="called the kernel on"):
        check_kernel(lambda x, z: x.colour, st.integers())


POINTS = np.random.default_rng(0).normal(size=(12, 2))
ON_VECTORS = [
    kernels.Linear(),
    kernels.Polynomial(3),
    GAUSSIAN,
    kernels.Laplace(1),
    kernels.Laplace(1, metric="l1"),
    *(kernels.Matern(nu=nu) for nu in (0.2, 1.5, 2.5, 25)),
    kernels.RationalQuadratic(),
    kernels.Periodic(period=3),
    kernels.Nystroem(GAUSSIAN, 10),
    kernels.RandomFourier(GAUSSIAN, 10),
    kernels.Repaired(kernels.Sigmoid(1, -1)),
    kernels.Repaired(kernels.Sigmoid(1, -1), "flip"),
    kernels.Repaired(kernels.Sigmoid(1, -1), "shift"),
]
VALID = [
    *((kernel, strategies.vectors(scales=WIDE)) for kernel in ON_VECTORS),
    (kernels.ChiSquared(), strategies.histograms(scales=WIDE)),
    (kernels.Intersection(), strategies.histograms(scales=WIDE)),
    (kernels.Deformed(GAUSSIAN, POINTS), strategies.vectors(dimensions=2, scales=WIDE)),
    (kernels.ChiSquared() + kernels.Linear(), None),
    (kernels.LengthScales(GAUSSIAN, range(1, 10)), None),
    (kernels.MeanEmbedding(GAUSSIAN), None),
    (kernels.Normalized(kernels.Spectrum(2) + kernels.Substrings(3, 0.5)), None),
    (kernels.Words() + kernels.Matching(len, 2), None),
    (kernels.Mismatch(3), None),
    (kernels.Subsequences(2), None),
    (kernels.WeightedDegree(3), None),
    (kernels.WeisfeilerLehman(node_label="atom", edge_label="bond"), None),
    (kernels.ShortestPath(), None),
    (kernels.Subtree(0.5), None),
    (kernels.Diffusion(nx.karate_club_graph()), None),
    (kernels.RegularizedLaplacian(nx.grid_2d_graph(11, 11)), None),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kernel", "inputs"), VALID, ids=[repr(k) for k, _ in VALID])
def test_no_false_alarm_on_built_in_kernels(kernel, inputs, full_grid):
    assert check_kernel(kernel, inputs, max_examples=50 if full_grid else 5).sets > 0


def test_no_false_alarm_on_compositions(full_grid):
    inputs, examples = strategies.vectors(scales=WIDE), 30 if full_grid else 3

    @settings(max_examples=30 if full_grid else 12, deadline=None, derandomize=True)
    @given(kernel=strategies.compositions())
    def passes(kernel):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.filterwarnings("ignore", ".*overflows")
            try:
                report = check_kernel(kernel, inputs, max_examples=examples)
            except NotFiniteError:
                reject()  # Hypothesis fails a test that rejects most of its examples
        assert report.sets > 0

    passes()


def expanded_gaussian(X, Z):
    return np.exp(2 * X @ Z.T - (X * X).sum(axis=1)[:, None] - (Z * Z).sum(axis=1))


@pytest.mark.filterwarnings("ignore:.*(Rounding can explain|overflows)")
@pytest.mark.parametrize(
    "formula",
    [
        rbf_kernel,
        expanded_gaussian,
        lambda X, Z: (X @ Z.T + 1) ** 3,
        lambda X, Z: np.exp(-euclidean_distances(X, Z)),
        lambda X, Z: 0.3 * rbf_kernel(X, Z).astype(float),
    ],
)
def test_no_false_alarm_in_float32(formula):
    def single(X, Z):
        return formula(X.astype(np.float32), Z.astype(np.float32))

    assert check_kernel(kernels.from_function(single, vectorized=True), max_examples=60).sets > 30
