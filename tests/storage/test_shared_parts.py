"""Parts and files that name one thing many times, and so are far larger than they look."""

import json
import zipfile

import numpy as np
import pytest

import kernelopt
from kernelopt import Problem, kernels, losses, penalties, solve
from kernelopt.base.errors import TooLargeError
from kernelopt.kernels import algebra, base
from kernelopt.storage import values

X, Y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2
GAUSSIAN = kernels.Gaussian(1.0)


def fitted(kernel=GAUSSIAN):
    return solve(Problem(X, Y, kernel=kernel, loss=losses.Hinge(), C=1))


def altered(tmp_path, change):
    """A sound model's file, after `change(its record, its list of parts)`."""
    fitted().save(tmp_path / "sound.kopt")
    with (
        zipfile.ZipFile(tmp_path / "sound.kopt") as sound,
        zipfile.ZipFile(tmp_path / "altered.kopt", "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        members = {name: sound.read(name) for name in sound.namelist()}
        manifest = json.loads(members["model.json"])
        change(manifest["model"]["solution"], manifest["parts"])
        for name, data in (members | {"model.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)
    return tmp_path / "altered.kopt"


def nested(parts, node, kind, levels):
    for _ in range(levels):
        if kind.startswith("kernel"):
            fields = {"parts": {"tuple": [node, node]}}
        else:
            fields = {"terms": [[1.0, node], [1.0, node]]}
        parts.append({"class": kind, "fields": fields})
        node = {"part": len(parts) - 1}
    return node


@pytest.mark.parametrize("levels", [18, 60])
@pytest.mark.parametrize(
    ("key", "kind"),
    [
        ("kernel", "kernel.Sum"),
        ("fitted_kernel", "kernel.Product"),
        ("loss", "loss.Sum"),
        ("penalty", "penalty.Sum"),
    ],
)
def test_a_file_that_doubles_a_part_at_every_level_is_refused(tmp_path, key, kind, levels):
    def change(record, parts):
        record[key] = nested(parts, record[key], kind, levels)

    with pytest.raises(TooLargeError, match="The limit is 100,000"):
        kernelopt.load(altered(tmp_path, change))


def test_a_large_part_may_not_be_named_without_end(tmp_path):
    def change(record, parts):
        record["columns"] = [nested(parts, record["kernel"], "kernel.Sum", 9)] * 10_000

    with pytest.raises(TooLargeError, match="The limit is"):
        kernelopt.load(altered(tmp_path, change))


def test_an_array_counts_each_time_that_it_is_named(monkeypatch):
    asked = []
    monkeypatch.setattr(values, "require_memory", lambda what, size, remedy: asked.append(size))
    values.Decoder([], lambda number: np.zeros(1000), {})([{"array": 0}] * 50)
    assert max(asked) == 50 * 8000


@pytest.mark.parametrize(
    ("part", "grow"),
    [
        (GAUSSIAN, lambda k: 0.5 * (k + k)),
        (GAUSSIAN, lambda k: (k * k) ** 2),
        (losses.Hinge(), lambda loss: loss + loss),
        (penalties.Norm(), lambda penalty: penalty + penalty),
    ],
)
def test_building_such_a_part_is_refused(monkeypatch, part, grow):
    def double(part):
        for _ in range(60):
            part = grow(part)

    monkeypatch.setattr("kernelopt.base.parts.MOST_SIZE", 2000)
    with pytest.raises(TooLargeError, match="as in 2 \\* k"):
        double(part)


def test_a_deep_kernel_with_no_repeats_takes_polynomial_work(monkeypatch, tmp_path):
    calls, real = [], algebra.Constant._traits
    monkeypatch.setattr(algebra.Constant, "_traits", lambda k: calls.append(1) or real(k))
    kernel, expected = GAUSSIAN, GAUSSIAN(X)
    for _ in range(12):
        kernel, expected = (0.5 * (kernel + 1)) ** 1, 0.5 * (expected + 1)
    calls.clear()
    base.hints(kernel)
    assert len(calls) < 2 * 12**2
    np.testing.assert_allclose(kernel(X), expected)
    fitted(kernel).save(tmp_path / "deep.kopt")
    assert kernelopt.load(tmp_path / "deep.kopt").verify(X, Y).certified


def test_a_tree_that_doubles_at_every_level_is_refused():
    tree = "leaf"
    for _ in range(50):
        tree = ("+", tree, tree)
    with pytest.raises(TooLargeError, match=f"{2**51 - 1:,} nodes"):
        kernels.Subtree()([tree])
