"""From a raw table to predictions, against scikit-learn's pipelines."""

import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.metrics import average_precision_score, f1_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import kernelopt
from kernelopt import Problem, kernels, losses, solve
from kernelopt.cli import main

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": np.where(RNG.random(120) < 0.1, np.nan, RNG.normal(40, 10, 120).round()),
        "town": RNG.choice(np.array(["Köln", "Oslo", "Rome", np.nan], dtype=object), 120),
        "pay": RNG.normal(3000, 500, 120),
        "floor": RNG.integers(1, 4, 120),
    }
)
RISK = (PEOPLE.pay - 3000) / 500 + (PEOPLE.town == "Oslo") + RNG.normal(0, 0.4, 120)
X, WEIGHTS = RNG.normal(size=(120, 3)), RNG.integers(0, 4, 120) / 2
TRAIN, TEST = slice(80), slice(80, None)
MODEL = "--kernel gaussian:gamma=0.3 --C 2 --tol 1e-10 -o m"


def labels(score, count):
    cuts = np.quantile(score, [0.7] if count == 2 else [0.4, 0.8])
    return np.array(["low", "mid", "top"])[np.digitize(score, cuts)]


def table(out):
    return pd.read_csv(io.StringIO(out), dtype={"id": str})


def version():
    with zipfile.ZipFile("m") as archive:
        return json.loads(archive.read("model.json"))["version"]


def assert_same_functions(peer, rows, peer_rows):
    """Those of each pair of classes, for which LIBSVM's sign is the other one."""
    model = kernelopt.load("m")
    found = [each.decision_function(rows) for each in getattr(model, "solutions_", [model])]
    expected = peer.decision_function(peer_rows).reshape(len(rows), -1).T
    np.testing.assert_allclose(found, expected if len(found) == 1 else -expected, atol=1e-3)


def svc(**settings):
    return SVC(C=2, gamma=0.3, tol=1e-9, decision_function_shape="ovo", **settings)


@pytest.mark.filterwarnings("ignore:Column 'town'")
@pytest.mark.parametrize(("count", "impute"), [(2, "median"), (3, "most-frequent"), (2, "-1")])
def test_a_mixed_table_agrees_with_a_pipeline(run, count, impute):
    y, new = labels(RISK, count), PEOPLE[TEST].copy()
    new.loc[80, "town"], new.loc[81, "pay"] = "Bern", np.nan
    PEOPLE[TRAIN].assign(y=y[TRAIN]).to_csv("train.csv", index=False, na_rep="?")
    new.assign(floor=new.floor * 1.0).iloc[:, ::-1].to_csv("test.csv", index=False)
    options = f"--categorical auto --categorical floor --impute {impute} --scale standard"
    assert (run(f"fit train.csv {options} {MODEL}").status, version()) == (0, 2)
    strategy = "constant" if impute == "-1" else impute.replace("-", "_")
    numbers = make_pipeline(SimpleImputer(strategy=strategy, fill_value=-1), StandardScaler())
    columns = make_column_transformer(
        (numbers, ["age", "pay"]), (OneHotEncoder(handle_unknown="ignore"), ["town", "floor"])
    )
    peer = make_pipeline(columns, svc()).fit(PEOPLE[TRAIN], y[TRAIN])
    assert_same_functions(peer, new, new)
    predicted, model = run("predict m test.csv"), kernelopt.load("m")
    assert predicted.out.split() == model.predict(new).tolist()
    assert "'town' has 'Bern' in 1 row" in predicted.err
    assert run("verify m train.csv").status == 0
    certificates = model.verify(
        pd.read_csv("train.csv", float_precision="round_trip").iloc[:, :-1], y[TRAIN]
    )
    assert all(each.certified for each in np.atleast_1d(certificates))
    Path("train.csv").write_text(
        Path("train.csv").read_text("utf-8").replace("Oslo", "Rome", 1), "utf-8"
    )
    assert run("verify m train.csv").status == 1


@pytest.mark.parametrize("count", [2, 3])
def test_gaps_in_an_array(run, count):
    gaps, y = np.where(X > 1.5, np.nan, X), labels(X[:, 0], count)
    np.savez("data.npz", X=gaps, y=y)
    assert run(f"fit data.npz --impute mean {MODEL}").status == 0
    assert_same_functions(make_pipeline(SimpleImputer(), svc()).fit(gaps, y), gaps, gaps)
    assert run("predict m data.npz").out.split() == kernelopt.load("m").predict(gaps).tolist()


@pytest.mark.parametrize(
    ("count", "option", "factors"),
    [
        (2, "", None),
        (2, "--class-weight balanced", "balanced"),
        (3, "--class-weight top=3,low=0.5", {"top": 3, "low": 0.5}),
    ],
)
@pytest.mark.parametrize("header", [True, False])
def test_weights_agree_with_libsvm(run, count, option, factors, header):
    y = labels(X[:, 0] + X[:, 1] ** 2, count)
    weights = np.full(len(y), 0.5) if factors == "balanced" else WEIGHTS + 0.25
    pd.DataFrame(X).add_prefix("x").assign(y=y, w=weights).to_csv("d", index=False, header=header)
    fitted = run(f"fit d --weight {'w' if header else 5} {option} {MODEL} --json")
    peer = svc(class_weight=factors).fit(X, y, weights)
    assert_same_functions(peer, X, X)
    assert (run("verify m d").status, version()) == (0, 1)
    predicted = run("predict m d --json").json
    assert fitted.json["score"] == predicted["score"]
    assert predicted["score"]["right"] == np.sum(predicted["predictions"] == y)


@pytest.mark.parametrize("count", [2, 3])
def test_ids_decision_values_and_probabilities(run, count):
    y, ids = labels(X[:, 0], count), ["007", "=A1", "a,b", *map(str, range(117))]
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.assign(id=ids, y=y).to_csv("d", index=False)
    run("fit d --ignore id -o m")
    assert "Fit it with --probabilities" in run("predict m d --probabilities").err
    assert run("fit d --ignore id --probabilities -o m").status == run("verify m d").status == 0
    command, model = "predict m d --id id --decision-values --probabilities", kernelopt.load("m")
    found = table(run(command).out)
    assert (found.id.tolist(), found.prediction.tolist()) == (ids, model.predict(frame).tolist())
    decisions = found.filter(like="decision").squeeze()
    np.testing.assert_allclose(decisions, model.decision_function(frame))
    probabilities = found[[f"probability {label}" for label in np.unique(y)]].to_numpy()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(probabilities[y[:, None] == np.unique(y)]) > 0.8
    np.testing.assert_allclose(run(f"{command} --json").json["probabilities"], probabilities)
    run(f"{command} -o out.csv")
    assert table(Path("out.csv").read_text()).id[:5].tolist() == ["'007", "'=A1", "a,b", "0", "1"]


def test_the_logistic_loss_needs_no_calibration(run):
    dump_svmlight_file(X, np.where(X[:, 0] > 0, 1, -1), "d", zero_based=False)
    assert run("fit d --loss logistic --class-weight -1=2 -o m").status == 0
    found = table(run("predict m d --decision-values --probabilities").out)
    np.testing.assert_allclose(found["probability 1"], expit(found.decision))


def test_redirected_labels_are_utf8_whatever_the_locale(run, monkeypatch):
    Path("d").write_text("x,y\n0,是\n1,é\n0.1,是\n0.9,é\n", "utf-8")
    run("fit d -o m")
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["predict", "m", "d"]) == 0
    assert stream.buffer.getvalue().decode().split() == ["是", "é"] * 2


@pytest.mark.parametrize(
    ("options", "warnings"),
    [
        ("", ["'id' numbers the rows", "'id' has 99.8% of all the variance"]),
        ("--scale standard", ["'id' numbers the rows"]),
        ("--ignore id", []),
        ("--ignore id --kernel gaussian:gamma=1000", ["close to the identity"]),
        ("--ignore id --kernel gaussian:gamma=1e-6", ["close to a constant"]),
    ],
)
def test_a_useless_model_gets_a_warning(run, options, warnings):
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=labels(X[:, 0], 2))
    frame.to_csv("d", index_label="id")
    result = run(f"fit d {options}")
    assert (result.status, result.err.count("warning")) == (0, len(warnings))
    assert all(warning in result.err for warning in warnings)
    assert "training score" in result.out


@pytest.mark.parametrize("count", [2, 3])
def test_libsvm_files_of_a_precomputed_kernel(run, count):
    K, y = rbf_kernel(X, X[TRAIN], gamma=0.3), np.digitize(X[:, 0], [0, 1][: count - 1])
    values = [" ".join(f"{j}:{value!r}" for j, value in enumerate(row, 1)) for row in K.tolist()]
    rows = np.random.default_rng(0).permutation(80)[:60]
    Path("train").write_text("".join(f"{y[i]} 0:{i + 1} {values[i]}\n" for i in rows))
    Path("test").write_text("".join(f"{y[i]} 0:? {values[i]}\n" for i in range(80, 120)))
    assert run("fit train --kernel precomputed --C 2 -o m").status == 0
    expected = svc().fit(X[rows], y[rows]).predict(X[TEST])
    assert run("predict m test").out.split() == list(map(str, expected))
    assert run("verify m train").status == 0


def test_a_file_from_zero_whose_first_column_is_empty(run):
    rows, y = X * [0, 1, 1], np.where(X[:, 1] > 0, 1, -1)
    model = solve(Problem(rows, y, kernel=kernels.Linear(), loss=losses.Hinge(), C=1))
    model.save("m")
    dump_svmlight_file(rows, y, "test")
    assert "--first-index" in run("predict m test").err
    assert run("predict m test --first-index 0").out.split() == list(map(str, model.predict(rows)))


@pytest.mark.parametrize(
    ("count", "options", "positive"),
    [
        (2, "--scoring f1", "mid"),
        (2, "--scoring f1 --positive low", "low"),
        (2, "--scoring average_precision --positive low", "low"),
        (2, "--scoring average_precision --positive low --class-weight balanced", "low"),
        (3, "--scoring f1 --positive top --class-weight balanced", "top"),
    ],
)
def test_tune_scores_the_positive_class_on_whole_groups(run, count, options, positive):
    y, groups = labels(X[:, 0] + RISK / 2, count), np.arange(120) // 4
    pd.DataFrame(X, columns=list("abc")).assign(y=y, patient=groups).to_csv("d", index=False)
    result = run(f"tune d --grid C=2 --cv 3 --groups patient {options} {MODEL} --json")
    assert (result.json["positive"], result.json["features"]) == (positive, 3)
    splitter, scores = StratifiedGroupKFold(3, shuffle=True, random_state=0), []
    for train, test in splitter.split(X, y, groups.astype(str)):
        peer = svc(class_weight="balanced" if "balanced" in options else None)
        peer.fit(X[train], y[train])
        if "f1" in options:
            scores.append(f1_score(y[test] == positive, peer.predict(X[test]) == positive))
        else:
            scores.append(
                average_precision_score(y[test] == "low", -peer.decision_function(X[test]))
            )
    assert result.json["best_score"] == pytest.approx(np.mean(scores), abs=0.01)
    assert run("verify m d").status == 0


@pytest.mark.parametrize("count", [2, 3])
def test_tune_takes_a_mixed_table_with_weights(run, count):
    PEOPLE.assign(w=WEIGHTS, y=labels(RISK, count)).to_csv("d", index=False)
    options = "--categorical auto --impute mean --scale minmax --weight w --grid C=1e-4,10 --cv 2"
    assert run(f"tune d {options} -o m --json").json["best_params"] == {"C": 10}
    assert run("verify m d").status == 0
    assert run("predict m d --json").json["score"]["accuracy"] > 0.75


def test_tune_calibrates_for_a_scorer_of_probabilities(run):
    np.savez("d.npz", X=X, y=labels(X[:, 0], 2))
    result = run("tune d.npz --grid C=10 --cv 2 --scoring neg_log_loss --json")
    assert -0.3 < result.json["best_score"] < 0  # the classes' shares alone give -0.61


def test_labels_that_are_nearly_the_same_get_a_warning(run):
    Path("d").write_text("x,y\n0,no\n1,yes\n0.1,no\n0.9,Yes.\n")
    assert "'yes' and 'Yes.' count as different" in run("fit d").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--class-weight high=2", "no class 'high'. They are low, mid"),
        ("--class-weight low", "LABEL=WEIGHT"),
        ("--class-weight low=-2", "at least 0"),
        ("--target a --class-weight balanced", "is for classes"),
        ("--weight a", "negative"),
        ("--weight w", "no column 'w' for --weight"),
        ("--categorical y", "names the target"),
        ("--impute often", "mean, median"),
        ("--first-index 1", "not for csv files"),
    ],
)
def test_bad_options(run, options, message):
    pd.DataFrame(X, columns=list("abc")).assign(y=labels(X[:, 0], 2)).to_csv("d", index=False)
    result = run(f"fit d {options}")
    assert (result.status, result.out) == (2, "")
    assert message in result.err
