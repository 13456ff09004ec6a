"""A file has version 1 exactly if release 0.1.0 can read it."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from kernelopt import KerneloptError, kernels, load
from kernelopt.estimators import KernelClassifier, KernelRegressor, NoveltyDetector
from kernelopt.storage import versions

RELEASE = Path(__file__).parents[1] / "release" / "0.1.0" / "files.tar.xz"
X = np.random.default_rng(0).random((33, 2))


def manifest_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))


def saved(model, classes, path):
    model.fit(X, np.arange(len(X)) % classes)
    if getattr(model, "calibration", None) == "slope":
        vars(model).pop("_calibration")  # as the command line does
    model.save(path)
    return path


def test_the_tables_are_what_the_release_wrote():
    arguments, states = {}, {}
    with tarfile.open(RELEASE) as archive:
        for member in (each for each in archive if each.name.endswith(".kopt")):
            manifest = manifest_of(io.BytesIO(archive.extractfile(member).read()))
            model, parts = manifest["model"], manifest["parts"]
            assert versions.version_of(model, parts) == 1
            arguments |= {part["class"]: set(part["fields"]) for part in parts if "class" in part}
            if name := model.get("estimator"):
                arguments[name] = set(model["parameters"])
                states[name] = states.get(name, {"feature_names_in_"}) | set(model["state"])
    assert arguments == {name: set(each.split()) for name, each in versions._ARGUMENTS.items()}
    assert states == {name: set(each.split()) for name, each in versions._STATES.items()}


@pytest.mark.parametrize(
    ("model", "classes", "version"),
    [
        (KernelClassifier(), 10, 1),
        (KernelClassifier(multiclass="ovr"), 11, 1),
        (KernelRegressor(), 3, 1),
        (NoveltyDetector(), 1, 1),
        (KernelClassifier(), 11, 2),
        (KernelClassifier(calibration="platt"), 2, 2),
        (KernelRegressor(kernel=1 + kernels.Radial(np.ones_like)), 3, 2),
    ],
)
def test_only_new_kinds_write_version_2(model, classes, version, tmp_path):
    manifest = manifest_of(saved(model, classes, tmp_path / "m"))
    assert manifest["version"] == version
    functions = {part["user"]: np.ones_like for part in manifest["parts"] if "user" in part}
    assert load(tmp_path / "m", functions=functions).get_params() == model.get_params()


@pytest.mark.parametrize("classes", [3, 11])
@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
def test_a_flipped_scheme_is_damage(classes, multiclass, tmp_path):
    path = saved(KernelClassifier(multiclass=multiclass), classes, tmp_path / "m")
    manifest = manifest_of(path)
    manifest["model"]["state"]["_pairs"] ^= True
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "flipped", "w") as new:
        for name in old.namelist():
            new.writestr(name, json.dumps(manifest) if name == "model.json" else old.read(name))
    with pytest.raises(KerneloptError, match="damaged"):
        load(tmp_path / "flipped")
