"""The solutions of a `Minimize` and of a constrained `Problem`: saved, pickled and judged again."""

import copy
import functools
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from storage.cases import GAUSSIAN, GRID, WORDS, Own, X, Y, band, inputs, monotone, rbf, rising
from storage.test_files import altered

from kernelopt import (
    Function,
    KerneloptError,
    Minimize,
    Problem,
    Variable,
    certify,
    kernels,
    load,
    losses,
    solve,
)
from kernelopt.cli import main
from kernelopt.estimators import KernelClassifier

#: Written from `band()` and `monotone()`. They are never written again.
BAND, MONOTONE = (Path(__file__).with_name(f"version-2-{n}.kopt") for n in ("band", "monotone"))
CODE = {"function": {"rbf": rbf}, "class": {"Own": Own(2.0)}}
KINDS = ["vectors", "duplicates", "sparse", "strings", "graphs", "nystroem", "precomputed", *CODE]


@functools.cache
def solved(kind):
    return solve(band(*inputs(kind)))


def reloaded(solution, folder, functions=None):
    solution.save(folder / "first")
    load(folder / "first", functions=functions).save(folder / "m")
    return load(folder / "m", functions=functions)


def assert_same(found, expected, functions, others, rows):
    for name in functions:
        np.testing.assert_array_equal(found[name](rows), expected[name](rows))
        assert found[name].norm() == expected[name].norm()
        assert found[name].intercept == expected[name].intercept
    for name in others:
        np.testing.assert_array_equal(found[name], expected[name], strict=True)
    for name in ("coef", "intercept", "offsets", "dual", "support"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
    assert (found.certificate, found.history) == (expected.certificate, expected.history)
    assert repr(found) == repr(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_minimize_comes_back_and_is_certified_again(kind, tmp_path):
    solution, (kernel, rows) = solved(kind), inputs(kind)
    loaded = reloaded(solution, tmp_path, CODE.get(kind))
    assert_same(loaded, solution, ["low", "high"], ["trend", "width", "apart", "ball"], rows)
    again = certify(band(kernel, rows), loaded)
    assert again.certified
    assert again.primal_objective == pytest.approx(solution.certificate.primal_objective, rel=1e-12)


def test_a_new_process_certifies_it(tmp_path, checkout, full_grid):
    if not full_grid:
        pytest.skip("The frozen files, too, come from another process.")
    solved("graphs").save(tmp_path / "m")
    code = (
        "import sys, kernelopt as k; sys.path.append('tests'); from storage.cases import *; "
        "print(k.certify(band(*inputs('graphs')), k.load(sys.argv[1])).certified)"
    )
    command = [sys.executable, "-c", code, tmp_path / "m"]
    assert subprocess.check_output(command, text=True, cwd=checkout) == "True\n"


def test_a_loaded_solution_is_indexed_by_named_unknowns():
    loaded, low, trend = load(BAND), Function(GAUSSIAN, name="low"), Variable(2, name="trend")
    expected = loaded["low"](X[:2]) + loaded["trend"]
    np.testing.assert_array_equal(loaded[low(X[:2]) + trend], expected)
    with pytest.raises(KerneloptError, match="by name"):
        loaded[Function(GAUSSIAN)]
    with pytest.raises(KerneloptError, match=r"certify\(problem, solution\)"):
        loaded.verify(X, Y)
    with pytest.raises(KerneloptError, match="Build the Minimize again"):
        loaded.problem.describe()
    assert loaded.problem.losses == (losses.Squared(), losses.Pinball(0.8))


def test_the_frozen_files_mean_what_the_documentation_says():
    def gaussian(rows):
        return np.exp(-0.9 * ((X[:, None] - rows) ** 2).sum(axis=2))

    with np.load(BAND) as archive:
        manifest = json.loads(archive["model.json"])
        record = manifest["model"]["solution"]
        entry = record["functions"]["low"]
        nodes = record["pools"][entry["pool"]], entry["places"], entry["coef"]
        pool, places, coef = (archive[f"arrays/{node['array']}"] for node in nodes)
    assert (manifest["version"], len(record["pools"]), len(pool)) == (2, 1, 11)
    by_hand = gaussian(pool[places]) @ coef + entry["intercept"]
    np.testing.assert_allclose(load(BAND)["low"](X), by_hand, atol=1e-10)
    assert certify(band(), load(BAND)).certified
    with np.load(MONOTONE) as archive:
        record = json.loads(archive["model.json"])["model"]["solution"]
        coef, rows = (archive[f"arrays/{record[n]['array']}"] for n in ("coef", "support_rows"))
    factors = np.where(rows[:, -1] == 1, 1.8 * (X[:, :1] - rows[:, 0]), 1)
    by_hand = (factors * gaussian(rows[:, :-2])) @ coef + record["intercept"]
    np.testing.assert_allclose(load(MONOTONE).predict(X), by_hand, atol=1e-10)
    assert load(MONOTONE, functions={"rising": rising}).verify(X, Y).certified


def test_a_file_has_no_rows_but_the_support(tmp_path):
    f, rows = Function(GAUSSIAN), np.arange(20.0)[:, None] / 10 + 0.0123
    risk = losses.Hinge()(f(rows), rows[:, 0] > 1).mean()
    solution = solve(Minimize(risk + 1e-3 * f.norm() ** 2, [f(rows) <= 50]))
    solution.save(tmp_path / "m")
    with np.load(tmp_path / "m") as archive:
        numbers = np.hstack([archive[name].ravel() for name in archive if name != "model.json"])
    assert 0 < np.isin(rows, numbers).sum() == len(solution.support) < 10


def quartic(p, y):
    return (p - y) ** 2 + (p - y) ** 4


def test_only_the_kernels_code_is_needed(tmp_path):
    f = Function(kernels.from_function(rbf))
    problem = Minimize(losses.from_function(quartic)(f(X), Y).mean() + f.norm() ** 2)
    loaded = reloaded(solve(problem), tmp_path, {"rbf": rbf})
    assert certify(problem, loaded).certified
    assert load(tmp_path / "m", functions={"rbf": rbf, "quartic": quartic})["f"].norm() > 0
    for functions, text in [(None, "needs your own 'rbf'"), ({"rbf": np.dot}, "values differ")]:
        with pytest.raises(KerneloptError, match=text):
            load(tmp_path / "m", functions=functions)


def by_name(f, X, y):
    return [f.derivative(X + 0.125, "a") >= 0, f.norm() <= 2]


FRAME = pd.DataFrame(X, columns=["a", "b"])
WEIGHTED = {"sample_weight": np.arange(14) % 3, "covariates": np.cos(np.arange(14.0))}


@pytest.mark.parametrize(
    ("rows", "data", "parts"),
    [
        (X, WEIGHTED, {}),
        (FRAME, {}, {"constraints": by_name, "kernel": kernels.Nystroem(GAUSSIAN, 6)}),
        (X, {}, {"loss": losses.from_function(quartic)}),
        (X, {}, {"loss": losses.NuInsensitive(0.5)}),
        (X, {}, {"constraints": lambda f, X, y: [f(GRID) <= 1, f(GRID[:2]) >= 1]}),
        (X, {}, {"constraints": lambda f, X, y: []}),
        (WORDS, {}, {"kernel": kernels.Spectrum(2), "constraints": lambda f, *_: f(["cc"]) >= 2}),
    ],
    ids=["weights", "frame", "own loss", "tube", "no room", "none", "strings"],
)
def test_a_constrained_problem_comes_back_and_verifies(rows, data, parts, tmp_path):
    problem = monotone(rows, **data, **parts)
    solution, name = solve(problem), problem.constraints.__name__
    loaded = reloaded(solution, tmp_path)
    names = [*problem.offset_names, *(problem._stated[1] if problem._stated else ())]
    assert_same(loaded, solution, ["f"], names, rows)
    covariates = data.get("covariates")
    expected = solution.predict(rows, covariates=covariates)
    np.testing.assert_array_equal(loaded.predict(rows, covariates=covariates), expected)
    if rows is not WORDS:
        expected = solution["f"].derivative(GRID, 1, 2)
        np.testing.assert_array_equal(loaded["f"].derivative(GRID, 1, 2), expected)
    assert certify(monotone(rows, **data, **parts), loaded).certified
    with pytest.raises(KerneloptError, match=f"needs your own .*'{name}'"):
        loaded.verify(rows, Y, **data)
    code = {name: problem.constraints}
    code |= {"quartic": quartic} if "quartic" in repr(problem.loss) else {}
    for each in (solution, load(tmp_path / "m", functions=code)):
        assert each.verify(rows, Y, **data).certified


@pytest.mark.parametrize(
    "other",
    [
        lambda f, X, y: [],
        lambda f, X, y: rising(f, X, y + 1e-6),
        lambda f, X, y: rising(f, X + 1e-6, y),
        lambda f, X, y: rising(f, X, y) | {"rising": f.derivative(GRID, 1) >= 0},
        lambda f, X, y: rising(f, X, y) | {"rising": f.derivative(GRID, 0) <= 0},
        lambda f, X, y: rising(f, X, y) | {"rising": f.derivative(GRID, 0) == 0},
    ],
)
def test_verify_refuses_other_constraints(other):
    with pytest.raises(KerneloptError, match="constraints have changed"):
        load(MONOTONE, functions={"rising": other}).verify(X, Y)


def test_verify_allows_for_rounding_in_the_constraints_but_not_for_other_data():
    model = load(MONOTONE, functions={"rising": lambda f, X, y: rising(f, X, y + 1e-15)})
    assert model.verify(X, Y).certified
    with pytest.raises(KerneloptError, match="not the data"):
        model.verify(X, Y + 1e-9)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("vectors", {"lam": 0.1}),
        ("vectors", {"more": lambda low: {"steep": low.derivative(GRID, 0) >= 1}}),
        ("strings", {"more": lambda low: {"new": low(["xyab"]) >= 5}}),
    ],
)
def test_a_changed_problem_gets_true_bounds(kind, changes, tmp_path):
    problem, loaded = band(*inputs(kind), **changes), reloaded(solved(kind), tmp_path)
    found, best = certify(problem, loaded), solve(problem, warm_start=loaded, tol=1e-4).certificate
    assert best.certified
    assert not found.certified
    assert -np.inf < found.lower_bound <= best.upper_bound
    assert best.lower_bound <= found.upper_bound
    if "more" not in changes:
        assert found.primal_objective == pytest.approx(loaded[problem.objective])


@pytest.mark.parametrize("kind", ["vectors", "strings", "graphs"])
def test_rows_may_move_and_a_slack_constraint_be_added(kind, tmp_path):
    def problem(order, extra):
        kernel, rows = inputs(kind)
        f, rows = Function(kernel), [rows[n] for n in order]
        new = {"vectors": GRID, "strings": ["xyab"], "graphs": [rows[0].copy()]
               if kind == "graphs" else None}[kind]  # fmt: skip
        limits = [f(rows) >= -9, *([f(new) <= 9] if extra else [])]
        return Minimize(losses.Squared()(f(rows), Y[order]).mean() + f.norm() ** 2, limits)

    solution = solve(problem(np.arange(14), False))
    loaded, expected = reloaded(solution, tmp_path), solution.certificate.primal_objective
    assert certify(problem(np.arange(14), True), loaded).certified
    assert certify(problem(np.arange(14)[::-1], False), loaded).upper_bound == pytest.approx(
        expected
    )


def test_a_solution_starts_and_is_judged_for_the_other_kind_of_problem():
    weights = WEIGHTED["sample_weight"]
    plain = monotone(constraints=None, sample_weight=weights)
    slack = plain.replace(constraints=lambda f, X, y: [f(GRID) <= 9])
    assert certify(slack, solve(plain)).certified
    assert solve(plain, warm_start=load(MONOTONE)).certificate.certified
    with pytest.raises(KerneloptError, match="covariate"):
        certify(plain, solve(plain.replace(covariates=WEIGHTED["covariates"])))


@pytest.mark.parametrize(
    ("problem", "text"),
    [
        (lambda: band(rows=X + 1e-9), "support rows"),
        (lambda: band(kernels.Gaussian(0.9 + 1e-10)), "fitted kernel"),
        (monotone, "matched by name"),
    ],
)
def test_certify_refuses_another_problems_solution(problem, text):
    with pytest.raises(KerneloptError, match=text):
        certify(problem(), load(BAND))


def test_certify_tells_objects_of_a_users_class_apart():
    with pytest.raises(KerneloptError, match="fitted kernel"):
        certify(band(Own(2.5)), solved("class"))


def low(key, change):
    """An edit of one entry of the function low."""

    def edit(manifest, record, arrays):
        entry = record["functions"]["low"]
        if isinstance(entry[key], dict):
            arrays[entry[key]["array"]] = change(arrays[entry[key]["array"]])
        else:
            entry[key] = change(entry[key])

    return edit


def raised_intercept(manifest, record, arrays):
    old = record["functions"]["low"]["intercept"]
    record["functions"]["low"]["intercept"] = old + 0.01
    offsets = arrays[record["offsets"]["array"]]
    offsets[offsets == old] += 0.01


def narrower(manifest, record, arrays):
    offsets = arrays[record["offsets"]["array"]]
    offsets[offsets == record["variables"]["width"]] -= 1e-5
    record["variables"]["width"] -= 1e-5


@pytest.mark.parametrize(
    "change",
    [low("coef", lambda a: 1.01 * a), low("places", np.flip), raised_intercept, narrower],
)
def test_other_numbers_are_not_certified(change, tmp_path):
    model = load(altered(tmp_path, change, BAND))
    assert model.certificate.certified
    assert not certify(band(), model).certified


def moved_row(manifest, record, arrays):
    arrays[record["pools"][0]["array"]][3, 0] += 1e-9


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (moved_row, "support rows"),
        (lambda m, r, a: m["parts"][0]["fields"].update(gamma=0.9 + 1e-9), "fitted kernel"),
        (low("norm", lambda norm: 0.999 * norm), "norm"),
        (low("intercept", lambda b: b + 1), "damaged"),
        (lambda m, r, a: r["variables"].update(width=0.0), "damaged"),
        (lambda m, r, a: r["multipliers"].update(low=0.0), "same name"),
        (low("size", lambda size: 10**12), "damaged"),
        (low("places", lambda places: places + 99), "damaged"),
    ],
)
def test_an_altered_file_is_refused(change, text, tmp_path):
    with pytest.raises(KerneloptError, match=text):
        certify(band(), load(altered(tmp_path, change, BAND)))


def part(manifest, name):
    return next(each["fields"] for each in manifest["parts"] if each.get("class") == name)


def test_a_fitted_kernel_is_not_taken_from_the_file(tmp_path):
    def distant_anchor(manifest, record, arrays):
        anchors, basis = (
            part(manifest, "kernel.Landmarks")[n]["array"] for n in ("anchors", "basis")
        )
        arrays[anchors] = np.vstack([arrays[anchors], [99.0, 99.0]])
        arrays[basis] = np.vstack([arrays[basis], arrays[basis][:1] + 5])

    def as_if_given(manifest, record, arrays):
        record["functions"]["low"]["kernel"] = record["functions"]["low"]["fitted_kernel"]

    solved("nystroem").save(tmp_path / "m")
    with pytest.raises(KerneloptError, match="fitted kernel"):
        certify(band(*inputs("nystroem")), load(altered(tmp_path, distant_anchor, tmp_path / "m")))
    model = load(altered(tmp_path, as_if_given, tmp_path / "m"))
    with pytest.raises(KerneloptError, match="a proof cannot rely on"):
        certify(band(model.problem.kernels["low"]), model)


def test_a_list_of_pieces_must_cover_the_support(tmp_path):
    def fewer_keys(manifest, record, arrays):
        number = part(manifest, "kernel.Indexed")["keys"]["array"]
        arrays[number] = arrays[number][1:]

    solved("strings").save(tmp_path / "m")
    with pytest.raises(KerneloptError, match="fitted kernel"):
        certify(band(*inputs("strings")), load(altered(tmp_path, fewer_keys, tmp_path / "m")))


def test_a_kernel_is_no_constraints_function(tmp_path):
    with pytest.raises(KerneloptError, match="damaged"):
        load(altered(tmp_path, lambda m, r, a: r.update(constraints=r["kernel"]), MONOTONE))


def test_no_multiplier_excuses_a_broken_equation(tmp_path):
    def shifted(manifest, record, arrays):
        record["intercept"] += 1e-5
        record["multipliers"]["constraint 0"] = 0.0

    level = solve(monotone(constraints=None)).predict(GRID[:1])[0]
    problem = monotone(constraints=lambda f, X, y: [f(GRID)[0] == level])
    solve(problem).save(tmp_path / "m")
    assert certify(problem, load(tmp_path / "m")).certified
    assert not certify(problem, load(altered(tmp_path, shifted, tmp_path / "m"))).certified


def test_certify_covers_the_way_to_predictions(tmp_path):
    def other_link(manifest, record, arrays):
        manifest["parts"][record["loss"]["part"]]["class"] = "loss.Poisson"

    def swapped_labels(manifest, record, arrays):
        arrays[record["classes"]["array"]] = np.array([True, False])

    with pytest.raises(KerneloptError, match="predict"):
        certify(monotone(), load(altered(tmp_path, other_link, MONOTONE)))
    problem = Problem(X, Y > 1, kernel=GAUSSIAN, loss=losses.Hinge(), C=1)
    solve(problem).save(tmp_path / "m")
    with pytest.raises(KerneloptError, match="labels"):
        certify(problem, load(altered(tmp_path, swapped_labels, tmp_path / "m")))


@settings(max_examples=25)
@given(
    st.booleans(),
    st.randoms(use_true_random=True),
    st.sampled_from([None, -1, 0, "x", [], {}, [1], True, 0.5, 1e300])
    | st.builds(dict, array=st.integers(0, 14))
    | st.builds(dict, part=st.integers(-1, 4)),
)
def test_any_entry_of_the_wrong_kind_gives_our_own_error(tmp_path_factory, several, random, value):
    def change(manifest, record, arrays):
        inner = [*record.get("functions", {}).values(), record.get("variables", record)]
        holder = random.choice([record, record, record["multipliers"], *inner, *manifest["parts"]])
        holder[random.choice(sorted(holder))] = value

    source, problem, name = (BAND, band, "low") if several else (MONOTONE, monotone, "f")
    try:
        model = load(altered(tmp_path_factory.getbasetemp(), change, source))
        values, certified = model[name](GRID), certify(problem(), model).certified
    except KerneloptError:
        return
    assert not certified or values.tolist() == load(source)[name](GRID).tolist()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_pickles(clone):
    for solution in (solved("graphs"), solve(monotone())):
        found = clone(solution)
        assert certify(found.problem, found).certified
        assert certify(clone(solution.problem), solution).certified
    f, shift = Function(GAUSSIAN), Variable()
    limit = f(X) <= shift
    solution = solve(Minimize(losses.Squared()(f(X), Y).mean() + f.norm() ** 2 + shift, [limit]))
    found, g, *keys = clone((solution, f, shift, limit))
    np.testing.assert_array_equal(found[g](GRID), solution[f](GRID))
    for key, original in zip(keys, (shift, limit), strict=True):
        np.testing.assert_array_equal(found[key], solution[original])
    assert_same(clone(load(BAND)), load(BAND), ["low"], ["trend"], X)
    assert_same(clone(load(MONOTONE)), load(MONOTONE), ["f"], ["rising"], X)


def test_a_constrained_classifier(tmp_path, capsys):
    def capped(f, X, y):
        return [f.derivative(GRID, 0) <= 0.5]

    labels, path = np.arange(14) % 3, tmp_path / "m"
    model = KernelClassifier(loss=losses.Logistic(), constraints=capped).fit(X, labels)
    loaded = reloaded(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(GRID), model.predict_proba(GRID))
    with pytest.raises(KerneloptError, match="needs your own 'capped'"):
        loaded.verify(X, labels)
    loaded = load(path, functions={"capped": capped})
    assert [each.certified for each in loaded.verify(X, labels)] == [True] * 3
    with pytest.raises(KerneloptError, match="constraints have changed"):
        loaded.set_params(constraints=None).verify(X, labels)
    np.savetxt(new := str(tmp_path / "new.csv"), GRID, delimiter=",")
    assert main(["predict", str(path), new, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["predictions"] == model.predict(GRID).tolist()


def test_the_command_line(tmp_path, capsys):
    np.savetxt(data := str(tmp_path / "data.csv"), np.c_[X, Y], delimiter=",")
    np.savetxt(new := str(tmp_path / "new.csv"), X, delimiter=",")
    assert main(["predict", str(MONOTONE), new, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["predictions"] == load(MONOTONE).predict(X).tolist()
    for command, model, text in [
        ("predict", BAND, "solution of a Minimize"),
        ("verify", BAND, "certify(problem, solution)"),
        ("verify", MONOTONE, "needs your own 'rising'"),
    ]:
        assert main([command, str(model), data]) != 0
        assert text in capsys.readouterr().err
