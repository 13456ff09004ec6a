"""Every exported part and estimator comes back from a file as it was."""

import dataclasses
import inspect
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from kernelopt import KerneloptError, Problem, estimators, kernels, load, losses, penalties, solve
from kernelopt.storage import registry
from kernelopt.storage.fingerprint import digest
from kernelopt.storage.values import Decoder, Encoder

PINNED = json.loads(Path(__file__).with_name("stored_names.json").read_text())
RNG = np.random.default_rng(0)
X, SIGNS = RNG.random((24, 3)), np.tile([-1, 1], 8)
GAUSSIAN = kernels.Gaussian(0.7)


def double(x):
    return 2 * x


def apart(x, z):
    return np.abs(x - z).sum()


def decay(r):
    return np.exp(-r)


def weight(text):
    return 0.5 ** len(text)


def labelled_graph(seed):
    graph = nx.gnp_random_graph(4 + seed % 4, 0.5, seed=seed)
    nx.set_node_attributes(graph, {node: "CNO"[node % 3] for node in graph}, "atom")
    return graph


STRINGS = ["".join(RNG.choice(list("abé "), 8)) for _ in X]
GRAPHS = [labelled_graph(seed) for seed in range(len(X))]
#: Values for the parameters that have no default, and the inputs that are not vectors.
REQUIRED = {
    "kernels": [kernels.Gaussian(0.5), kernels.Linear()],
    "gamma": 0.1, "degree": 2, "k": 2, "kernel": GAUSSIAN, "columns": (0, 2), "p": 1.5,
    "scales": (1, 2, 3), "function": double, "weight": weight, "d": apart, "radius": 2.0,
    "points": RNG.random((12, 3)), "graph": nx.cycle_graph(len(X)), "rank": 6,
}  # fmt: skip
INPUTS = {
    "MeanEmbedding": [RNG.random((2 + n % 3, 2)) for n in range(len(X))],
    "Subtree": [("s", ("a", "xy"[n % 2]), ("b", ("c", "uvw"[n % 3]))) for n in range(len(X))],
    "Precomputed": GAUSSIAN(X, X[:16]),
    **{name: list(range(len(X))) for name in ("Diffusion", "RegularizedLaplacian")},
}


#: What a kernel declares about itself. They are no parts of a model, so nothing stores them.
HINTS = (kernels.Hints, kernels.Profile)


def exported(module):
    values = (getattr(module, name) for name in module.__all__)
    return [kind for kind in values if dataclasses.is_dataclass(kind) and kind not in HINTS]


def example(kind):
    if kind is kernels.Radial:
        return kind(decay, (1, 2, 3))
    parameters = inspect.signature(kind).parameters.values()
    return kind(**{p.name: REQUIRED[p.name] for p in parameters if p.default is p.empty})


def inputs_for(kernel):
    for rows in (INPUTS.get(type(kernel).__name__, X), STRINGS, GRAPHS):
        try:
            kernel.prepare(rows)
        except KerneloptError:
            continue
        return rows
    raise AssertionError(f"Add inputs for {kernel!r} to INPUTS.")


def reloaded(model, path):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = json.loads(archive.read("model.json"))["parts"]
    for part in (part for part in parts if "class" in part):
        assert PINNED["parts"].get(part["class"]) == list(part["fields"]), (
            f"Add {part['class']} with {list(part['fields'])} to stored_names.json."
        )
    wanted = [part["user"] for part in parts if "user" in part]
    return load(path, functions={name: globals()[name] for name in wanted})


def check(path, rows, y, new, **parts):
    solution = solve(Problem(rows, y, **parts))
    loaded = reloaded(solution, path)
    np.testing.assert_array_equal(loaded.decision_function(new), solution.decision_function(new))
    np.testing.assert_array_equal(loaded.predict(new), solution.predict(new), strict=True)
    for name in ("coef", "intercept", "offsets", "dual", "support"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(solution, name), strict=True)
    for name in ("kernel", "loss", "penalty", "lam", "C", "offset_names"):
        assert getattr(loaded.problem, name) == getattr(solution.problem, name)
    assert (loaded.certificate, loaded.history) == (solution.certificate, solution.history)
    assert repr(loaded) == repr(solution)
    again = loaded.verify(rows, y)
    assert again.certified
    assert again.primal_objective == pytest.approx(solution.certificate.primal_objective)


@pytest.mark.parametrize("kind", exported(kernels), ids=lambda kind: kind.__name__)
def test_every_kernel(kind, tmp_path):
    kernel = example(kind)
    rows = inputs_for(kernel)
    penalty = penalties.L1() if kind is kernels.Sigmoid else penalties.SquaredNorm()
    parts = {"kernel": kernel, "loss": losses.Squared(), "penalty": penalty, "lam": 0.01}
    check(tmp_path / "model", rows[:16], X[:16, 0], rows[16:], **parts)


@pytest.mark.parametrize(
    ("kernel", "rows"),
    [
        ((2 * GAUSSIAN + kernels.Linear() * GAUSSIAN + 1) ** 2, X),
        (GAUSSIAN, csr_array(X * (X > 0.4))),
        (kernels.Linear(), csr_array(X * (X > 0.4))),
        (kernels.WeisfeilerLehman(2, node_label="atom"), GRAPHS),
        (kernels.Repaired(kernels.Sigmoid(2, -1), method="flip"), X),
        (kernels.Repaired(kernels.Sigmoid(2, -1), method="shift"), X),
        (kernels.Repaired(kernels.Precomputed()), INPUTS["Precomputed"]),
        (kernels.from_function(np.dot), X),
        (kernels.Nystroem(kernels.from_function(np.dot), 2), X),
        (kernels.Nystroem(kernels.Spectrum(2), 5), STRINGS),
        (kernels.Nystroem(kernels.Subsequences(2), 5, landmarks="uniform"), STRINGS),
        (kernels.Nystroem(kernels.ShortestPath(), 3), GRAPHS),
        (2 * kernels.Nystroem(GAUSSIAN, 5, seed=3), csr_array(X * (X > 0.4))),
        (kernels.RandomFourier(kernels.Matern(), 9) + kernels.Linear(), X),
        (
            kernels.Columns(kernels.Spectrum(2), 0) + kernels.Columns(GAUSSIAN, 1),
            list(zip(STRINGS, X[:, 0], strict=True)),
        ),
    ],
)
def test_compositions_and_kinds_of_input(kernel, rows, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "dot", np.dot)
    labels = np.where(SIGNS > 0, "yes", "no")
    check(tmp_path / "m", rows[:16], labels, rows[16:], kernel=kernel, loss=losses.Hinge(), C=2)


@pytest.mark.parametrize(
    "loss",
    [
        *(example(k) for k in exported(losses) if not issubclass(k, losses.JointLoss)),
        losses.Absolute() + 0.5 * losses.Squared() + 1,
    ],
    ids=repr,
)
def test_every_loss(loss, tmp_path):
    y = {"classification": SIGNS > 0, "regression": 3 * X[:16, 0], "novelty": None}[loss.task]
    check(tmp_path / "m", X[:16], y, X, kernel=kernels.Gaussian(5), loss=loss, lam=0.01)


@pytest.mark.parametrize(
    "penalty",
    [*map(example, exported(penalties)), penalties.Norm() + 0.5 * penalties.SquaredNorm()],
    ids=repr,
)
def test_every_penalty(penalty, tmp_path):
    parts = {"kernel": GAUSSIAN, "loss": losses.Squared(), "penalty": penalty, "lam": 0.01}
    check(tmp_path / "m", X[:16], X[:16, 0], X[16:], **parts)


@pytest.mark.parametrize("backend", ["cutting_plane", "sgd"])
@pytest.mark.parametrize("kind", [kernels.Nystroem, kernels.RandomFourier])
def test_first_order_solutions(backend, kind, tmp_path):
    y = X[:, 0] > 0.5
    problem = Problem(X, y, kernel=kind(GAUSSIAN, 8), loss=losses.Hinge(), C=1)
    solution = solve(problem, backend=backend, tol=1e-2)
    loaded = reloaded(solution, tmp_path / "m")
    np.testing.assert_array_equal(loaded.decision_function(-X), solution.decision_function(-X))
    assert loaded.verify(X, y, tol=1e-2).gap == pytest.approx(solution.certificate.gap, abs=1e-9)


@pytest.mark.parametrize("kernel", [GAUSSIAN, kernels.Spectrum(2)])
def test_a_model_with_no_support(kernel, tmp_path):
    rows = inputs_for(kernel)
    parts = {"kernel": kernel, "loss": losses.EpsilonInsensitive(9), "C": 1}
    check(tmp_path / "m", rows[:16], X[:16, 0], rows[16:], **parts)
    assert len(load(tmp_path / "m").support) == 0


def test_weights_covariates_and_column_names(tmp_path):
    frame, extra = pd.DataFrame(X, columns=list("abc")), RNG.random((len(X), 2))
    data = {"sample_weight": np.arange(len(X)) % 3, "covariates": extra}
    solution = solve(Problem(frame, X[:, 0], kernel=GAUSSIAN, loss=losses.Squared(), C=3, **data))
    loaded = reloaded(reloaded(solution, tmp_path / "first"), tmp_path / "second")
    expected, turned = solution.predict(X, covariates=extra), frame[list("cba")]
    np.testing.assert_array_equal(loaded.predict(turned, covariates=extra), expected)
    assert loaded.verify(turned, X[:, 0], **data).certified
    with pytest.raises(KerneloptError, match="differs in sample_weight"):
        loaded.verify(frame, X[:, 0], covariates=extra)
    with pytest.raises(KerneloptError, match="no training data"):
        loaded.problem.replace(C=1)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (estimators.KernelClassifier(), np.array(list("abc") * 8, dtype=object)),
        (estimators.KernelClassifier(multiclass="ovr", class_weight={0: 2.0}), np.arange(24) % 3),
        (estimators.KernelClassifier(kernel=GAUSSIAN, loss=losses.Logistic()), X[:, 0] > 0.5),
        (estimators.KernelRegressor(), X[:, 0]),
        (estimators.KernelRegressor(kernel=GAUSSIAN), X[:, :2]),
        (estimators.NoveltyDetector(), None),
    ],
)
def test_estimators(model, y, tmp_path):
    frame, new = (pd.DataFrame(rows, columns=list("abc")) for rows in (X, RNG.random((9, 3))))
    loaded = reloaded(model.fit(frame, y), tmp_path / "m")
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    for method in ("predict", "decision_function", "predict_proba", "score_samples"):
        if hasattr(model, method):
            expected = getattr(model, method)(new)
            np.testing.assert_array_equal(getattr(loaded, method)(new), expected, strict=True)
    assert [each.certified for each in loaded.verify(frame, y)] == [True] * len(model.solutions_)
    with pytest.raises(KerneloptError, match="not the data"):
        loaded.verify(frame + 1e-9, y)


def test_an_estimator_is_verified_only_as_it_was_fitted(tmp_path):
    model, y = estimators.KernelClassifier(), np.arange(24) % 3
    with pytest.raises(KerneloptError, match="not fitted"):
        model.save(tmp_path / "m")
    with pytest.raises(KerneloptError, match="labels differ"):
        model.fit(X, y).verify(X, y + 1)
    with pytest.raises(KerneloptError, match="parameters have changed"):
        model.set_params(C=5).verify(X, y)


@pytest.mark.parametrize("name", [*PINNED["parts"], *PINNED["estimators"]])
def test_stored_names_stay_readable(name):
    """Old files use these names. A class may gain a field only if that has a default."""
    kind = registry.part_class(name) or registry.estimator_class(name)
    entry = PINNED["parts"].get(name, PINNED["estimators"].get(name))
    if isinstance(entry, dict):
        assert set(entry["state"]) <= set(kind._stored)
    fields = entry["parameters"] if isinstance(entry, dict) else entry
    inspect.signature(kind).bind(**dict.fromkeys(fields))


def test_a_new_process_finds_parts_that_it_has_not_imported(tmp_path):
    parts = {
        "kernel": GAUSSIAN,
        "loss": 2 * losses.Squared(),
        "penalty": 2 * penalties.SquaredNorm(),
    }
    solve(Problem(X, X[:, 0], C=1, **parts)).save(tmp_path / "m")
    code = "import sys, kernelopt; print(kernelopt.load(sys.argv[1]).problem.loss)"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "m"], text=True)
    assert printed == "2.0 * Squared()\n"


def test_no_two_classes_share_a_stored_name():
    parts = registry.all_parts()
    for base in registry.FAMILIES.values():
        for kind in registry._descendants(base):
            assert parts.get(registry.part_name(kind), kind) is kind


KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
VALUES = st.recursive(
    KEYS | st.floats(allow_nan=False) | st.frozensets(KEYS) | st.sets(KEYS),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@settings(max_examples=40)
@given(VALUES)
def test_any_plain_value_survives_json(value):
    text = json.dumps(Encoder()(value), allow_nan=False)
    back = Decoder([], None, {})(json.loads(text))
    assert (back, type(back)) == (value, type(value))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_graphs_keep_their_kind_and_attributes(kind):
    graph = kind([((0, 1), "b", {"w": 2.5}), ("b", (0, 1), {"w": 1.0}), (3, 3)], name="g")
    back = Decoder([], None, {})(json.loads(json.dumps(Encoder()(graph))))
    assert type(back) is kind
    assert nx.utils.graphs_equal(back, graph)


@given(st.lists(st.lists(st.integers(-1, 2), min_size=3, max_size=3), min_size=1), st.randoms())
def test_a_fingerprint_depends_on_the_values_alone(rows, random):
    matrix = np.array(rows)
    assert digest(matrix) == digest(matrix.astype(float)) == digest(csr_array(matrix))
    changed = matrix.copy()
    changed[random.randrange(len(rows)), random.randrange(3)] += 1
    assert digest(changed) != digest(matrix) != digest(np.vstack([matrix, [[0, 0, 0]]]))


def test_the_multipliers_of_both_walls_of_a_tube_are_kept(tmp_path):
    """With a tube of no width, both terms of a row have multipliers, which cancel in `dual`."""
    X = np.arange(8.0)[:, None]
    y = np.sin(X[:, 0])
    solution = solve(
        Problem(X, y, kernel=kernels.Gaussian(1), loss=losses.NuInsensitive(0.9), C=100)
    )
    solution.save(tmp_path / "tube.kopt")
    upper, lower = np.split(load(tmp_path / "tube.kopt")._term_dual, 2)
    np.testing.assert_array_equal(upper + lower, solution.dual)
    assert (upper - lower).sum() == pytest.approx(0.9)
    assert np.abs(solution.dual).sum() < 0.1
