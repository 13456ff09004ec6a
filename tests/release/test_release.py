"""What a release wrote keeps working: its model files, its pickles, and programs that call it.

`write.py` made the folder of fixtures. If a test here fails, mend the code and not the fixtures.
"""

import json
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from release import samples, surface

from kernelopt import KerneloptError, Problem, Solution, load, solve
from kernelopt.cli import main
from kernelopt.estimators import compact

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

FOLDER = Path(__file__).with_name("0.1.0")
CASES, NAMES, OPTIONS = (
    json.loads((FOLDER / f"{name}.json").read_text()) for name in ("cases", "names", "options")
)
DATA = samples.read_data(FOLDER)
#: These draw from NumPy's generator, and `verify` draws again.
RANDOM = ("Nystroem", "RandomFourier", "landmarks")


def named(*starts, end):
    return [name for name in CASES if name.startswith(starts) and name.endswith(end)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(FOLDER / "files.tar.xz") as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


def unpickled(path):
    return pickle.loads(path.read_bytes())


def assert_same(found, expected):
    if np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-9)
    else:
        assert found == expected


def assert_answers(model, case):
    found = samples.answers(model, DATA, case)
    for method, expected in case["answers"].items():
        assert_same(found[method], expected)


def assert_verifies(model, name):
    if any(word in name for word in RANDOM):
        drawn = np.random.default_rng(0).random((24, 3)).round(3)
        if not np.array_equal(drawn, DATA["vectors"]):
            pytest.skip("This NumPy draws other random numbers.")
    found = model.verify(**samples.training(DATA, CASES[name]))
    solutions = getattr(model, "solutions_", [model])
    certificates = found if isinstance(found, list) else [found]
    for solution, certificate in zip(solutions, certificates, strict=True):
        assert solution.certificate.certified
        assert certificate.certified
        assert certificate.primal_objective == pytest.approx(solution.certificate.primal_objective)
        assert "certified" in repr(solution.certificate)


def test_the_files_hold_every_stored_class(files):
    stored = json.loads((FOLDER.parents[1] / "storage" / "stored_names.json").read_text())
    found = set()
    for path in files.glob("*.kopt"):
        with np.load(path) as archive:
            manifest = json.loads(archive["model.json"])
        found |= {part.get("class") for part in manifest["parts"]}
        found.add(manifest["model"].get("estimator"))
    # Only a program that uses one of these writes it.
    later = {"kernel.Radial", "kernel.Differentiated", "kernel.Tabular"}
    later |= {"kernel.Learned", "loss.Cox", "loss.Multinomial"}
    assert found - {None} == {*stored["parts"], *stored["estimators"]} - later


@pytest.mark.parametrize("name", [n for n in CASES if "functions" in CASES[n]])
def test_a_model_file_predicts_and_verifies(name, files):
    functions = {each: samples.USER_CODE[each] for each in CASES[name]["functions"]}
    model = load(files / name, functions=functions)
    assert_answers(model, CASES[name])
    assert_verifies(model, name)


@pytest.mark.parametrize("name", named("command-", end=".kopt"))
def test_a_model_of_the_command_predicts_and_verifies(name, files, capsys):
    stem, expected = files / name.removesuffix(".kopt"), CASES[name]["printed"]
    assert main(["predict", f"{stem}.kopt", f"{stem}-new.csv", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert_same(printed["predictions"], expected["predictions"])
    assert printed.keys() >= expected.keys()
    assert main(["verify", f"{stem}.kopt", f"{stem}-train.csv"]) == 0


@pytest.mark.parametrize("name", named("solution-", "loaded-", "estimator-", end=".pickle"))
def test_a_pickled_model_predicts_verifies_and_saves(name, files, tmp_path):
    model = unpickled(files / name)
    assert_answers(model, CASES[name])
    model.save(tmp_path / "model")
    assert_verifies(model, name)
    for solution in getattr(model, "solutions_", [model]):
        problem = solution.problem
        if name.startswith("loaded-"):
            with pytest.raises(KerneloptError, match="no training data"):
                problem.replace(C=1)
        else:
            assert problem.X.shape[0] == len(solution.coef)
            assert problem.replace(lam=2 * problem.lam).kernel == problem.kernel


@pytest.mark.parametrize("name", named("uncalibrated-", end=".pickle"))
def test_a_pickled_classifier_calibrates_when_it_is_asked(name, files):
    model, case = unpickled(files / name), CASES[name]
    found = samples.answers(model, DATA, case)
    assert found["predict"] == case["answers"]["predict"]
    assert_same(found["decision_function"], case["answers"]["decision_function"])
    # The folds are solved now, and only to a tolerance.
    np.testing.assert_allclose(found["predict_proba"], case["answers"]["predict_proba"], atol=0.02)


@pytest.mark.parametrize("name", named("svm-", end=".pickle"))
def test_a_pickled_preset_predicts_and_keeps_its_certificate(name, files):
    model = unpickled(files / name)
    assert_answers(model, CASES[name])
    assert model.certificate_.certified
    assert "certified" in repr(model.certificate_)
    assert_answers(pickle.loads(pickle.dumps(model)), CASES[name])


@pytest.mark.parametrize("name", named("estimator-", "svm-", end=".pickle"))
def test_a_pickled_estimator_can_be_made_compact(name, files):
    assert_answers(compact(unpickled(files / name)), CASES[name])


def test_a_pickled_problem_is_solved_again(files):
    solution = unpickled(files / "result-solution.pickle")
    assert_answers(solution, CASES["result-solution.pickle"])
    assert sum(map(len, solution.margin_rows())) == samples.SPLIT
    for problem in (unpickled(files / "result-problem.pickle"), solution.problem):
        assert isinstance(problem, Problem)
        optimum = solve(problem).certificate.primal_objective
        assert optimum == pytest.approx(solution.certificate.primal_objective, rel=2e-6)


@pytest.mark.parametrize("name", ["kernel-Spectrum", "kernel-sparse", "loss-NuHinge", "covariates"])
def test_the_problem_of_a_pickled_solution_is_solved_again(name, files):
    solution = unpickled(files / f"solution-{name}.pickle")
    optimum = solve(solution.problem).certificate.primal_objective
    assert optimum == pytest.approx(solution.certificate.primal_objective, rel=1e-5)


def test_a_pickled_search_and_path(files):
    tuned, path = (unpickled(files / f"result-{name}.pickle") for name in ("tuning", "path"))
    assert_answers(tuned.solution, CASES["result-tuning.pickle"])
    assert tuned.table["score"].max() == tuned.best_score == tuned.scores.max()
    assert "Best point" in repr(tuned)
    assert_answers(path[1], CASES["result-path.pickle"])
    assert path.table["lam"].tolist() == [0.1, 0.01]
    assert all(isinstance(each, Solution) for each in path)


def test_other_pickled_results_print_and_unfitted_estimators_fit(files):
    others = unpickled(files / "result-others.pickle")
    rows = samples.training(DATA, CASES["result-solution.pickle"])
    for model in others.pop("unfitted"):
        assert model.fit(**rows).score(**rows) > 0.9
    for value in others.values():
        assert len(repr(value)) > 20


def breaks(old, new):
    """Whether some call that suits the old parameters fails or means something else now."""
    if new is None:
        return True
    by_place = ("positional_only", "positional_or_keyword", "var_positional")
    places = [[p[:2] for p in each if p[1] in by_place] for each in (old, new)]
    before, now = ({p[0]: p for p in each} for each in (old, new))
    return (
        places[1][: len(places[0])] != places[0]
        or any(name not in now or (p[2:] and p[2:] != now[name][2:]) for name, p in before.items())
        or any(not p[2:] and "var" not in p[1] for name, p in now.items() if name not in before)
    )


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (lambda a, b=1, *, c=2, d=3: 0, False),
        (lambda a=0, b=1, c=2, **more: 0, False),
        (lambda a, b=1, *, c=2, d: 0, True),
        (lambda a, d=3, b=1, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, b=5, *, c=2: 0, True),
        (lambda a, b=1: 0, True),
        (lambda z, b=1, *, c=2: 0, True),
    ],
)
def test_only_compatible_changes_of_a_signature_pass(new, broken):
    assert breaks(surface.parameters(lambda a, b=1, *, c=2: 0), surface.parameters(new)) == broken


def test_public_names_keep_their_signatures():
    now = surface.names(inherited=True)
    assert [name for name in NAMES if name not in now] == []
    signatures = {name: old for name, old in NAMES.items() if old is not None}
    assert {name: now[name] for name, old in signatures.items() if breaks(old, now[name])} == {}


def test_the_command_keeps_its_options():
    now = surface.options()
    for name, old in OPTIONS.items():
        assert now[name] | {"choices": None} == old | {"choices": None}, name
        if now[name]["choices"] is not None:
            assert set(old["choices"]) <= set(now[name]["choices"]), name
    commands = {tuple(name.split()[:2]) for name in OPTIONS}
    added = [name for name in now.keys() - OPTIONS.keys() if tuple(name.split()[:2]) in commands]
    assert [name for name in added if now[name]["required"]] == []


@pytest.mark.parametrize("name", ["solution", "classifier"])
def test_a_model_of_numeric_objects_verifies(name):
    """The release read such a table as one object a row, under any kernel that takes objects."""
    X, y = samples.numeric_objects()
    model = load(FOLDER / f"objects-{name}.kopt")
    np.testing.assert_array_equal(model.predict(X), y)
    assert all(each.certified for each in np.ravel([model.verify(X, y)]))
    X[0, 0] += 1
    with pytest.raises(KerneloptError, match="fingerprint differs in X"):
        model.verify(X, y)
