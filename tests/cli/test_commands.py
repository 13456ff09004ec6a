"""The commands from a user's side, against scikit-learn where it has the same model."""

import dataclasses
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC, SVR

import kernelopt
from kernelopt import Problem, kernels, losses, solve
from kernelopt.backends.run import Run
from kernelopt.storage import models

X, CODES = make_blobs(150, n_features=3, centers=3, cluster_std=4, random_state=0)
TRAIN, TEST = slice(90), slice(90, None)
NAMES = np.array(["=1+1", "été", "007"])


def write(y):
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y)
    frame[TRAIN].to_csv("train.csv", index=False)
    frame[TEST][list("ycab")].to_csv("test.csv", index=False, sep=";", decimal=",")
    return frame


@pytest.mark.parametrize("count", [2, 3])
def test_classes_agree_with_scikit_learn(run, count):
    y = NAMES[CODES % count]
    frame = write(y)
    fitted = run("fit train.csv --scale minmax --C 2 --kernel gaussian:gamma=2 -o m --json")
    peer = make_pipeline(MinMaxScaler((-1, 1)), SVC(C=2, gamma=2, tol=1e-8)).fit(X[TRAIN], y[TRAIN])
    assert (fitted.status, fitted.json["status"]) == (0, "optimal")
    assert abs(fitted.json["support"] - len(peer[-1].support_)) <= 1
    predicted, expected = run("predict m test.csv"), peer.predict(X[TEST])
    assert predicted.out.splitlines() == expected.tolist()
    assert f"({np.sum(expected == y[TEST])}/60)" in predicted.err
    assert kernelopt.load("m").predict(frame[TEST][list("abc")]).tolist() == expected.tolist()
    verified = run("verify m train.csv --json")
    assert (verified.status, len(verified.json["certificates"])) == (0, {2: 1, 3: 3}[count])
    other = run("verify m test.csv")
    assert (other.status, "not the data" in other.out) == (1, True)
    assert run("predict m test.csv -o out.csv").out == ""
    written = pd.read_csv("out.csv", dtype=str)["prediction"]
    assert written.tolist() == [label if label == "été" else f"'{label}" for label in expected]


def test_regression_agrees_with_scikit_learn(run):
    y = np.sin(X[:, 0] / 4) + X[:, 1] / 10
    write(y)
    options = "--scale standard --loss epsilon-insensitive --kernel gaussian:gamma=0.5 --tol 1e-10"
    assert "(certified at tol 1e-10)" in run(f"fit train.csv {options} -o m").out
    peer = make_pipeline(StandardScaler(), SVR(gamma=0.5, tol=1e-9)).fit(X[TRAIN], y[TRAIN])
    result = run("predict m test.csv --json").json
    np.testing.assert_allclose(result["predictions"], peer.predict(X[TEST]), atol=1e-4)
    assert result["score"]["r2"] == pytest.approx(peer.score(X[TEST], y[TEST]), abs=1e-4)
    assert run("fit train.csv --json").json["loss"] == "Squared()"


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("test_width", [1, 3])
def test_libsvm_files_of_other_widths(run, count, test_width):
    """A feature that a file lacks is zero in it."""
    train, test, y = X[TRAIN] * [1, 1, 0], X[TEST] * (np.arange(3) < test_width), CODES % count
    dump_svmlight_file(train, y[TRAIN], "train", zero_based=False)
    dump_svmlight_file(test, y[TEST], "test", zero_based=False)
    assert run("fit train --kernel gaussian:gamma=0.03 --tol 1e-9 -o m").status == 0
    peer = SVC(gamma=0.03, tol=1e-9, decision_function_shape="ovo").fit(train, y[TRAIN])
    votes = np.sign(peer.decision_function(test)).reshape(len(test), -1)
    clear = np.ones(len(test), bool) if count == 2 else np.abs(votes @ [1, -1, 1]) != 3  # no cycle
    predicted = np.array(run("predict m test").out.split(), dtype=int)
    assert predicted[clear].tolist() == peer.predict(test)[clear].tolist()
    assert run("verify m train").status == 0


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("name", ["nystroem", "random-fourier"])
@pytest.mark.parametrize("scale", ["", "--scale minmax"])
def test_approximate_kernels(run, count, name, scale):
    y = CODES % count
    dump_svmlight_file(X[:, :2], y, "narrow", zero_based=False)
    dump_svmlight_file(X, y, "wide", zero_based=False)
    fitted = run(f"fit narrow --kernel {name}:kernel=(gaussian),rank=20 {scale} -o m")
    assert (fitted.status, "approximated" in fitted.out) == (0, True)
    assert "approximated" in run("verify m narrow").out
    assert run("verify m narrow").status == 0
    narrow, wide = run("predict m narrow"), run("predict m wide")
    assert np.mean(np.array(narrow.out.split(), dtype=int) == y) > np.bincount(y).max() / len(y)
    assert (wide.out, "left out" in wide.err) == (narrow.out, not scale)


def test_text_and_unlabelled_data(run):
    Path("m.tsv").write_text("ham\tsee you soon\nspam\twin cash\nham\tsee you\nspam\twin now\n")
    assert run("fit m.tsv --target 1 --kernel words -o m").status == 0
    assert run("predict m m.tsv").out.split() == ["ham", "spam", "ham", "spam"]
    np.savetxt("rows.txt", X)
    assert run("fit rows.txt --loss one-class:nu=0.2 -o m --json").json["features"] == 3
    assert 0 < run("predict m rows.txt").out.split().count("-1") <= 0.2 * len(X)
    assert run("verify m rows.txt").status == 0


def test_a_model_from_python_and_a_changed_coefficient(run):
    frame = write(CODES % 2)[TRAIN].copy()
    y = frame.pop("y")
    solution = solve(Problem(frame, y, kernel=kernels.Gaussian(0.1), loss=losses.Hinge(), C=1))
    solution.save("m")
    assert run("verify m train.csv").status == 0
    coef = solution.coef.copy()
    coef[solution.support[0]] += 0.05
    dataclasses.replace(solution, coef=coef).save("m")
    result = run("verify m train.csv")
    assert (result.status, "NOT certified" in result.out) == (1, True)


def test_verify_needs_a_looser_tolerance_to_be_asked_for(run):
    write(CODES % 2)
    assert run("fit train.csv --tol 0.3 --backend smo -o m").status == 0
    assert run("verify m train.csv --tol 0.3").status == 0
    strict = run("verify m train.csv --tol 1e-15")
    assert (strict.status, "--tol 0.3" in strict.err) == (1, True)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("status", ["time_limit", "interrupted"])
def test_a_run_cut_short_never_replaces_a_certified_model(run, count, status, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write(CODES % count)
    run("fit train.csv -o m.kopt")
    certified, command = Path("m.kopt").read_bytes(), "fit train.csv --C 100 -o m.kopt --json"
    if status == "interrupted":
        monkeypatch.setattr(Run, "check_time", interrupt)
        monkeypatch.setattr("kernelopt.backends.smo.inner.solve_each", interrupt)
    else:
        command += " --time-limit 0"
    result = run(command)
    assert (result.status, result.json["status"]) == (1, status)
    assert (result.json["model"], Path("m.kopt").read_bytes()) == ("m.uncertified.kopt", certified)
    assert "not certified" in run("predict m.uncertified.kopt test.csv").err
    assert run("verify m.uncertified.kopt train.csv").status == 1
    assert run(f"{command} --force").json["model"] == "m.kopt"
    assert Path("m.kopt").read_bytes() != certified


@pytest.mark.parametrize(("presses", "status"), [(1, 0), (2, 130)])
def test_only_a_second_interrupt_stops_the_saving(run, presses, status, monkeypatch, request):
    def interrupted(*arguments):
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        save(*arguments)

    save, before = models.save, signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(models, "save", interrupted)
    write(CODES % 2)
    assert (run("fit train.csv -o m").status, Path("m").exists()) == (status, presses == 1)


@pytest.mark.parametrize("count", [2, 3])
def test_tune_finds_the_point_that_can_learn(run, count):
    write(CODES % count)
    grid = "--grid C=1,10 --grid kernel__gamma=1e-7,1,1e6"
    result = run(f"tune train.csv --scale standard {grid} --cv 3 -o m --json").json
    assert (result["best_params"]["kernel__gamma"], len(result["table"])) == (1, 6)
    assert result["C"] == pytest.approx(result["best_params"]["C"])
    assert result["best_score"] == max(row["score"] for row in result["table"])
    assert run("verify m train.csv").status == 0
    text = run("tune train.csv --C 3 --cv 0.3").out
    assert text.split()[:2] == ["kernel__gamma", "score"]  # C was given, so it is not searched
    assert run("tune train.csv --grid C=10,100 --cv 2 --tol 0.1 -o loose").status == 0
    assert run("verify loose train.csv").status == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv", "absent.csv: No such file"),
        ("fit .", "directory"),
        ("fit train.csv --target z", "no column 'z'"),
        ("fit train.csv --C 0", "above 0"),
        ("fit train.csv --C 1 --lam 1", "not allowed with"),
        ("fit train.csv --loss squared", "line 2, column 'y'"),
        ("fit train.csv --target a --loss hinge", "too many for classes"),
        ("fit train.csv --kernel words --scale minmax", "takes text"),
        ("fit train.csv --kernel sigmoid:gamma=1", "--kernel repaired:kernel=KERNEL"),
        ("fit train.csv -o nowhere/m", "no folder"),
        ("fit train.csv -o train.csv --force", "this command reads"),
        ("fit train.csv -o test.csv", "--force"),
        ("tune train.csv --grid C", "NAME=V1,V2"),
        ("tune train.csv --grid width=1", "cannot vary"),
        ("tune train.csv --cv 1", "cv"),
        ("tune train.csv --scoring best", "best"),
        ("predict train.csv test.csv", "not a kernelopt model"),
        ("", "COMMAND"),
    ],
)
def test_bad_input(run, line, message):
    write(np.array(["p", "q", "r"])[CODES])
    result = run(line)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_the_module_runs_and_its_help_lists_the_parts(run):
    printed = subprocess.check_output([sys.executable, "-m", "kernelopt", "--version"], text=True)
    assert printed == f"kernelopt {kernelopt.__version__}\n"
    for line in ("--help", "fit --help"):
        assert all(x in run(line).out for x in ("gaussian:gamma=", "pinball:tau=0.5", "examples:"))
