"""Model files that are old, altered, damaged or foreign, and users' own code."""

import dataclasses
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelopt import KerneloptError, Problem, kernels, load, losses, penalties, solve
from kernelopt.storage import refitting

#: Written by the first release from the rows below. It is never written again.
VERSION_1 = Path(__file__).with_name("version-1.kopt")
X = np.array([[n % 5, n * n % 7] for n in range(12)], dtype=float)
Y = np.array(["low", "high", "high"] * 4)


def altered(folder, change, source=VERSION_1):
    """A copy of a file, after `change(manifest, record, arrays)`."""
    with np.load(source) as archive:
        manifest = json.loads(archive["model.json"])
        arrays = {int(name[7:]): archive[name] for name in archive if name != "model.json"}
    change(manifest, manifest["model"]["solution"], arrays)
    with zipfile.ZipFile(folder / "altered", "w") as archive:
        archive.writestr("model.json", json.dumps(manifest))
        for number, array in arrays.items():
            with archive.open(f"arrays/{number}.npy", "w") as member:
                member.write(array) if isinstance(array, bytes) else np.save(member, array)
    return folder / "altered"


def adding(name, amount):
    def change(manifest, record, arrays):
        arrays[record[name]["array"]].flat[0] += amount

    return change


def test_the_first_format_opens_and_means_what_the_documentation_says():
    with np.load(VERSION_1) as archive:
        record = json.loads(archive["model.json"])["model"]["solution"]
        coef, rows = (archive[f"arrays/{record[n]['array']}"] for n in ("coef", "support_rows"))
    by_hand = np.exp(-0.5 * ((X[:, None] - rows) ** 2).sum(axis=2)) @ coef + record["intercept"]
    model = load(VERSION_1)
    np.testing.assert_allclose(model.decision_function(X), by_hand, atol=1e-12)
    assert model.predict(X).tolist() == np.where(by_hand > 0, "low", "high").tolist()
    assert (model.problem.kernel, model.problem.C) == (kernels.Gaussian(0.5), 10)
    assert model.verify(X, Y).certified


@pytest.mark.parametrize(
    "change",
    [
        adding("coef", 0.05),
        lambda m, record, a: record.update(intercept=record["intercept"] + 0.05),
        lambda m, record, a: record.update(lam=50 * record["lam"], C=record["C"] / 50),
    ],
)
def test_verify_ignores_the_stored_certificate(change, tmp_path):
    model = load(altered(tmp_path, change))
    assert model.certificate.certified
    assert not model.verify(X, Y).certified


@pytest.mark.parametrize("bounds", [(0.25, 0.5), (-np.inf, 0.5), (0.25, np.inf)])
def test_the_bounds_are_stored_where_the_first_release_does_not_look(bounds, tmp_path):
    old = load(VERSION_1)
    assert (old.certificate.lower_bound, old.certificate.upper_bound) == (-np.inf, np.inf)
    certificate = dataclasses.replace(old.certificate, lower_bound=bounds[0], upper_bound=bounds[1])
    dataclasses.replace(old, certificate=certificate).save(tmp_path / "m")
    found = load(tmp_path / "m").certificate
    assert (found.lower_bound, found.upper_bound) == bounds
    with np.load(VERSION_1) as first, np.load(tmp_path / "m") as new:
        before, now = (json.loads(each["model.json"])["model"]["solution"] for each in (first, new))
    for key in ("certificate", "kkt"):
        assert now[key].keys() == before[key].keys()


def test_verify_ignores_the_stored_tolerance(tmp_path):
    def change(manifest, record, arrays):
        adding("coef", 0.01)(manifest, record, arrays)
        record["certificate"]["tol"] = 0.9

    model = load(altered(tmp_path, change))
    assert not model.verify(X, Y).certified
    assert model.verify(X, Y, tol=0.9).certified


def other_kernel(manifest, record, arrays):
    manifest["parts"].append({"class": "kernel.Gaussian", "fields": {"gamma": 0.6}})
    record["fitted_kernel"] = {"part": len(manifest["parts"]) - 1}


def swapped_labels(manifest, record, arrays):
    arrays[record["classes"]["array"]] = np.array(["low", "high"])


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (adding("support_rows", 0.5), "support rows"),
        (other_kernel, "fitted kernel"),
        (swapped_labels, "labels"),
        (lambda manifest, record, arrays: record.update(C=1000.0), "parameters have changed"),
    ],
)
def test_verify_covers_all_that_prediction_uses(change, text, tmp_path):
    with pytest.raises(KerneloptError, match=text):
        load(altered(tmp_path, change)).verify(X, Y)


def refitted(**edits):
    """Gives the fitted kernel alone new arrays, each a function of the old one."""

    def change(manifest, record, arrays):
        fields = manifest["parts"][record["fitted_kernel"]["part"]]["fields"]
        for name, edit in edits.items():
            arrays[len(arrays)] = edit(arrays[fields[name]["array"]])
            fields[name] = {"array": len(arrays) - 1}

    return change


def nudged(array):
    return array + 0.01 * (np.arange(array.size) == array.size - 1).reshape(array.shape)


#: It changes no value on the training rows, and every prediction near itself.
DISTANT_ANCHOR = refitted(
    anchors=lambda old: np.vstack([old, [99.0, 99.0]]),
    basis=lambda old: np.vstack([old, old[:1] + 5]),
)


def saved(folder, kernel):
    solve(Problem(X, Y, kernel=kernel, loss=losses.Hinge(), C=10)).save(folder / "m")
    return folder / "m"


ANCHORED = [
    kernels.Repaired(kernels.Gaussian(0.5)),
    kernels.Deformed(kernels.Gaussian(0.5), X + 0.25),
    kernels.Nystroem(kernels.Gaussian(0.5), 5),
]


@pytest.mark.parametrize("kernel", ANCHORED, ids=repr)
@pytest.mark.parametrize(
    "change", [refitted(anchors=nudged), refitted(basis=nudged), DISTANT_ANCHOR]
)
def test_verify_fits_the_kernel_again(kernel, change, tmp_path):
    with pytest.raises(KerneloptError, match="fitted kernel"):
        load(altered(tmp_path, change, saved(tmp_path, kernel))).verify(X, Y)


@pytest.mark.parametrize("kernel", ANCHORED, ids=repr)
def test_verify_accepts_another_machines_eigenvectors(kernel, tmp_path):
    change = refitted(basis=lambda old: -(1 + 1e-13) * old[:, ::-1])
    assert load(altered(tmp_path, change, saved(tmp_path, kernel))).verify(X, Y).certified


@pytest.mark.parametrize("rank", [1, 2])
def test_other_landmarks_pass_only_if_they_give_the_same_kernel(rank):
    """Any two independent rows span the plane."""
    first, second = (kernels.Nystroem(kernels.Linear(), rank, seed=seed).fit(X) for seed in (0, 2))
    assert set(first.places) != set(second.places)
    assert refitting.agree(first, second) == (rank == 2)


def test_verify_draws_the_frequencies_again(tmp_path):
    source = saved(tmp_path, kernels.RandomFourier(kernels.Gaussian(0.5), 8))
    whole_turns = refitted(frequencies=lambda old: old + 1)  # the rows are whole numbers
    with pytest.raises(KerneloptError, match="fitted kernel"):
        load(altered(tmp_path, whole_turns, source)).verify(X, Y)


@pytest.mark.parametrize("kernel", ANCHORED, ids=repr)
@pytest.mark.parametrize(
    "change", [refitted(anchors=lambda old: old[:, :1]), refitted(basis=lambda old: old[1:])]
)
def test_arrays_that_do_not_fit_together_are_damage(kernel, change, tmp_path):
    with pytest.raises(KerneloptError, match="damaged"):
        load(altered(tmp_path, change, saved(tmp_path, kernel)))


@pytest.mark.parametrize("kernel", ANCHORED[1:], ids=repr)
def test_verify_does_not_believe_stored_values(kernel, tmp_path):
    def change(manifest, record, arrays):
        record["kernel"] = record["fitted_kernel"]

    with pytest.raises(KerneloptError, match="a proof cannot rely on"):
        load(altered(tmp_path, change, saved(tmp_path, kernel))).verify(X, Y)


@pytest.mark.parametrize(
    ("rows", "labels"), [(X + 1e-12, Y), (X, Y[::-1]), (X[::-1], Y[::-1]), (X[1:], Y[1:])]
)
def test_verify_refuses_other_data(rows, labels):
    with pytest.raises(KerneloptError, match="not the data"):
        load(VERSION_1).verify(rows, labels)


def huge_header(manifest, record, arrays):
    stream = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(stream, header)
    arrays[record["dual"]["array"]] = stream.getvalue()


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda manifest, r, a: manifest.update(version=3), "version 3 .* Upgrade"),
        (lambda manifest, r, a: manifest.update(format="other"), "not a kernelopt model"),
        (lambda m, r, a: m["parts"][0].update({"class": "pathlib.Path"}), "no pathlib.Path"),
        (lambda m, r, a: m["parts"][0]["fields"].update(gamma=-1), "damaged .gamma"),
        (lambda m, r, a: a.update({r["dual"]["array"]: np.array([{}])}), "pickled"),
        (lambda m, r, a: a.pop(r["dual"]["array"]), "damaged"),
        (adding("support", 99), "support"),
        (adding("coef", np.nan), "NaN"),
        (huge_header, "declares the shape"),
    ],
)
def test_faulty_files_get_clear_errors(change, text, tmp_path):
    with pytest.raises(KerneloptError, match=text):
        load(altered(tmp_path, change))


def test_a_size_that_the_archive_cannot_hold_is_refused(tmp_path):
    data = bytearray(VERSION_1.read_bytes())
    at = data.rindex(b"PK\x01\x02") + 24  # the last member's size, in the directory
    data[at : at + 4] = (2**31).to_bytes(4, "little")
    (tmp_path / "m").write_bytes(data)
    with pytest.raises(KerneloptError, match="declares more bytes"):
        load(tmp_path / "m")


def test_foreign_files(tmp_path):
    np.savez(tmp_path / "data.npz", X=X)
    (tmp_path / "pickle").write_bytes(pickle.dumps(X))
    for name in ("data.npz", "pickle"):
        with pytest.raises(KerneloptError, match="not a kernelopt model"):
            load(tmp_path / name)


@given(st.integers(0, VERSION_1.stat().st_size - 1), st.integers(1, 255))
def test_damage_never_goes_unnoticed(tmp_path_factory, place, bits):
    path, data = tmp_path_factory.getbasetemp() / "damaged", bytearray(VERSION_1.read_bytes())
    path.write_bytes(data[:place])
    with pytest.raises(KerneloptError, match="truncated"):
        load(path)
    data[place] ^= bits
    path.write_bytes(data)
    try:
        model = load(path)
    except KerneloptError:
        return
    assert model.decision_function(X).tolist() == load(VERSION_1).decision_function(X).tolist()


@settings(max_examples=300)
@given(
    st.randoms(),
    st.sampled_from([None, -1, "x", [], {}, [1], True, 1e300])
    | st.builds(dict, array=st.integers(0, 7))
    | st.builds(dict, part=st.integers(-1, 3)),
)
def test_any_entry_of_the_wrong_kind_gives_our_own_error(tmp_path_factory, random, value):
    def change(manifest, record, arrays):
        holder = random.choice([record] * 4 + [manifest, record["certificate"], *manifest["parts"]])
        holder[random.choice(sorted(holder))] = value

    try:
        model = load(altered(tmp_path_factory.getbasetemp(), change))
        predictions, certified = model.predict(X), model.verify(X, Y).certified
    except KerneloptError:
        return
    assert not certified or predictions.tolist() == load(VERSION_1).predict(X).tolist()


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(failure, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise failure

    model, path = load(VERSION_1), tmp_path / "m"
    path.write_bytes(b"old")
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(type(failure)):
        model.save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["m"], b"old")


def rbf(x, z):
    return np.exp(-np.sum((x - z) ** 2))


def quartic(p, y):
    return (p - y) ** 2 + (p - y) ** 4


def test_functions_are_asked_for_by_name(tmp_path):
    parts = {"kernel": kernels.from_function(rbf), "loss": losses.from_function(quartic)}
    solution, path = solve(Problem(X, X[:, 0], lam=0.1, **parts)), tmp_path / "m"
    solution.save(path)
    for functions, text in [
        (None, r"functions=\{'rbf': ...\}"),
        ({"rbf": np.dot}, "values differ"),
        ({"rbf": 3}, "must be a function"),
        ({"rfb": rbf}, "does not use"),
    ]:
        with pytest.raises(KerneloptError, match=text):
            load(path, functions=functions)
    load(path, functions={"rbf": rbf}).save(path)  # the loss's name survives without the loss
    model = load(path, functions={"rbf": rbf})
    np.testing.assert_array_equal(model.predict(X + 1), solution.predict(X + 1))
    with pytest.raises(KerneloptError, match="'quartic'"):
        model.verify(X, X[:, 0])
    assert load(path, functions={"rbf": rbf, "quartic": quartic}).verify(X, X[:, 0]).certified


class Own(kernels.Kernel):
    def block(self, X, Z):
        return 1 + X @ Z.T


class Doubled(losses.Loss):
    def value(self, p, y):
        return (2 * p - y) ** 2

    def predict(self, p):
        return 2 * p


def test_objects_of_your_own_classes_are_asked_for_too(tmp_path):
    penalty = penalties.from_cvxpy(lambda r: r**2)
    solution = solve(Problem(X, X[:, 0], kernel=Own(), loss=Doubled(), penalty=penalty, lam=0.1))
    solution.save(tmp_path / "m")
    model = load(tmp_path / "m", functions={"Own": Own()})
    np.testing.assert_array_equal(model.decision_function(X), solution.decision_function(X))
    with pytest.raises(KerneloptError, match="'Doubled'"):
        model.predict(X)
    functions = {"Own": Own(), "Doubled": Doubled(), "<lambda>": lambda r: r**2}
    model = load(tmp_path / "m", functions=functions)
    np.testing.assert_array_equal(model.predict(X), solution.predict(X))
    assert model.verify(X, X[:, 0]).certified


def test_inputs_that_a_file_cannot_hold_are_refused_before_writing(tmp_path):
    kernel = kernels.from_function(lambda x, z: float(x == z))
    solution = solve(Problem([range(1), range(2)], [0, 1], kernel=kernel, loss=losses.Hinge(), C=1))
    with pytest.raises(KerneloptError, match="cannot hold the range"):
        solution.save(tmp_path / "m")
    assert not os.listdir(tmp_path)
