"""LIBSVM's model files, against those in libsvm/ that its own programs wrote.

Where libsvm-official is installed, it also reads the files that are written here.
"""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel

from kernelopt.cli import fit, tune
from kernelopt.cli.libsvm import file

#: Each model's data, the options that fit it, and what its file does not record.
MODELS = {
    "two": ("two", "--C 4 --kernel gaussian:gamma=0.5 --probabilities", {"C": 4}),
    "three": (
        "three",
        "--C 0.5 --kernel polynomial:degree=2,gamma=0.5 --class-weight 7=3 --probabilities",
        {"C": 0.5, "class_weight": {"-2": 1, "3": 1, "7": 3}},
    ),
    "nu": ("three", "--loss nu-hinge --kernel gaussian:gamma=0.25", {"loss": "NuHinge(nu=0.5)"}),
    "novelty": (
        "two",
        "--loss one-class:nu=0.25 --kernel gaussian:gamma=0.125",
        {"loss": "OneClass(nu=0.25)"},
    ),
    "epsilon": (
        "amounts",
        "--loss epsilon-insensitive:epsilon=0.25 --C 2 --kernel linear",
        {"C": 2, "loss": "EpsilonInsensitive(epsilon=0.25)"},
    ),
    "nu-svr": (
        "amounts",
        "--loss nu-insensitive:nu=0.4 --C 2 --kernel gaussian:gamma=0.5",
        {"C": 2, "loss": "NuInsensitive(nu=0.4)"},
    ),
    "precomputed": ("gram", "--kernel precomputed --C 2", {"C": 2, "class_weight": None}),
}
WRITE = "--model-format libsvm -o ours"


@pytest.fixture(autouse=True)
def _files(tmp_path):
    shutil.copytree(Path(__file__).parent / "libsvm", tmp_path, dirs_exist_ok=True)


def rows_of(path):
    X, y = load_svmlight_file(path, zero_based=False, n_features=3)
    return X.toarray(), y


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, Path(path).read_text(), count=1)
    assert count == 1
    Path(path).write_text(text)


@pytest.mark.parametrize("name", [*MODELS, "sigmoid"])
def test_predictions_are_svm_predicts(run, name):
    found = run(f"predict {name}.model {MODELS.get(name, ['two'])[0]}.test --json")
    assert (found.status, found.json["certified"]) == (0, None)
    assert found.json["predictions"] == pytest.approx(np.loadtxt(f"{name}.predicted"), abs=1e-12)


@pytest.mark.parametrize(("name", "error"), [("two", 1e-6), ("three", 5e-3)])
def test_probabilities_and_decision_values_are_in_sorted_order(run, name, error):
    found = run(f"predict {name}.model {name}.test --json --probabilities --decision-values").json
    labels = np.loadtxt(f"{name}.probabilities", max_rows=1, dtype=str)[1:].astype(int)
    theirs = np.loadtxt(f"{name}.probabilities", skiprows=1)[:, 1:][:, np.argsort(labels)]
    assert found["classes"] == sorted(labels)
    assert np.array(found["probabilities"]) == pytest.approx(theirs, abs=error)
    values = np.array(found["decision_values"])
    best = (values > 0).astype(int) if name == "two" else values.argmax(axis=1)
    assert np.sort(labels)[best].tolist() == found["predictions"]


def test_tied_votes_go_to_the_first_class_of_the_file(run):
    header = "svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 0\n"
    Path("m").write_text(header + "rho -1 5 -2\nlabel 7 -2 3\nnr_sv 0 0 0\nSV\n")
    assert set(run("predict m three.test").out.split()) == {"7"}


def test_a_model_of_one_class_predicts_it(run):
    header = "svm_type c_svc\nkernel_type rbf\ngamma 1\nnr_class 1\ntotal_sv 0\n"
    Path("m").write_text(header + "rho\nlabel 3\nnr_sv 0\nSV\n")
    assert set(run("predict m three.test").out.split()) == {"3"}
    assert "one class" in run("verify m three.train").err


def test_other_widths_index_bases_and_tables(run):
    (X, y), model = rows_of("amounts.test"), file.read("nu-svr.model")

    def expected(rows):
        vectors = np.pad(model.vectors.toarray(), ((0, 0), (0, 1)))
        return rbf_kernel(rows, vectors, gamma=0.5) @ model.coef[:, 0] - model.rho

    def predicted(arguments):
        return run(f"predict nu-svr.model {arguments} --json").json["predictions"]

    zero = np.zeros((len(X), 1))
    for rows in (np.c_[zero, X, X[:, 0]], np.c_[zero, X[:, :2], zero, zero], np.c_[X, zero, zero]):
        dump_svmlight_file(rows, y, "new", zero_based=True)
        assert predicted("new") == pytest.approx(expected(rows))
    plain = expected(np.c_[zero, X, zero])
    assert predicted("new --first-index 0") == pytest.approx(plain)
    np.savetxt(
        "new.csv", np.c_[range(len(y)), X, y], delimiter=",", header="id,a,b,c,y", comments=""
    )
    assert predicted("new.csv --id id") == pytest.approx(plain)


@pytest.mark.parametrize("name", MODELS)
def test_verify_infers_what_the_file_lacks_and_says_so(run, name):
    data, _, unrecorded = MODELS[name]
    found = run(f"verify {name}.model {data}.train --json --tol 1e-5")
    assert found.status == 0
    assert {key: found.json[key] for key in unrecorded} == unrecorded
    assert found.json["inferred"]
    assert any("inferred" in each for each in found.json["certificate"]["assumptions"])


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("two", "--C 4", "--C 4.1"),
        ("three", "--C 0.5 --class-weight 7=3", "--C 0.5"),
        ("nu", "--loss nu-hinge:nu=0.5", "--loss nu-hinge:nu=0.45"),
        ("novelty", "--loss one-class:nu=0.25", "--loss one-class:nu=0.3"),
        ("epsilon", "--C 2 --loss epsilon-insensitive:epsilon=0.25", "--loss epsilon-insensitive"),
    ],
)
def test_verify_judges_the_problem_that_is_given(run, name, right, wrong):
    line = f"verify {name}.model {MODELS[name][0]}.train --json --tol 1e-5"
    found = run(f"{line} {right}")
    assert (found.status, found.json["inferred"]) == (0, [])
    assert run(f"{line} {wrong}").status == 1


def test_the_bounds_are_those_of_the_rounded_vectors_in_the_file(run):
    """Far from zero, 8 digits move the vectors enough to spoil a model that was optimal."""
    X, y = rows_of("two.train")
    dump_svmlight_file(X + 1e6, y, "far", zero_based=False)
    optimum = run(f"fit far --C 4 --kernel gaussian:gamma=0.5 {WRITE} --json").json["certificate"]
    assert run("verify ours far").status == 0
    text = re.sub(r":(\S+)", lambda x: f":{float(x[1]):.8g}", Path("ours").read_text())
    Path("ours").write_text(text)
    model, found = file.read("ours"), run("verify ours far --C 4 --json")
    vectors, a = model.vectors.toarray()[:, 1:] - 1e6, model.coef[:, 0]
    f = rbf_kernel(rows_of("far")[0] - 1e6, vectors, gamma=0.5) @ a - model.rho
    objective = np.maximum(1 - y * f, 0).mean() + a @ rbf_kernel(vectors, gamma=0.5) @ a / 8 / len(
        y
    )
    assert found.status == 1
    assert found.json["certificate"]["upper_bound"] == pytest.approx(objective, rel=1e-9)
    assert found.json["certificate"]["lower_bound"] <= optimum["upper_bound"] < objective


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("field", [r"(?<=rho )\S+", r"(?<=SV\n)\S+"])
def test_an_altered_model_is_not_certified(run, name, field):
    edit(f"{name}.model", field, lambda x: str(float(x[0]) + 0.3))
    assert run(f"verify {name}.model {MODELS[name][0]}.train --tol 1e-3").status == 1


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("verify two.model two.test", 1, "is not among its rows of class"),
        ("verify two.model three.train", 1, "classes -2, 3, 7, and the model -1, 1"),
        ("verify sigmoid.model two.train", 1, "NOT certified.*semi-definite"),
        ("verify nu.model three.train --C 2", 2, "nu_svc, which has no C"),
        ("verify nu.model three.train --loss hinge", 2, "--loss nu-hinge:nu="),
        ("predict nu.model three.test --probabilities", 2, "no probA.*-b 1"),
        ("predict precomputed.model three.test", 2, "needs kernel values"),
        ("predict two.test two.model", 2, "comes first: kernelopt predict two.model two.test"),
        ("fit two.train -o two.model", 2, "is a LIBSVM model. Add --model-format libsvm"),
    ],
)
def test_other_data_and_other_options_are_named(run, line, status, message):
    found = run(line)
    assert found.status == status
    assert re.search(message, found.out + found.err)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"(?s)nr_sv.*", "", "ends before the line SV"),
        (r"[^\n]*\n\Z", "", "total_sv is .* but it has"),
        (r"\d \n\Z", "", "no line end"),
        (r"gamma.*\n", "", "lacks gamma"),
        (r"gamma.*", "gamma -1", "gamma must be"),
        (r"gamma.*", "gamma 0,25", "line 3: in gamma, '0,25' is not a finite number"),
        (r"rho \S+", "rho nan", "'nan' is not a finite"),
        (r"rho \S+", "rho", "rho has 2 values, not 3"),
        (r"nr_class 3", "nr_class 2000000000", "rho has 3 values"),
        (r"label 7", "label 3", "a label twice"),
        (r"nr_sv ", "nr_sv 1", "nr_sv does not divide"),
        (r"rbf", "laplace", "kernel_type is 'laplace'"),
        (r"label", "lable", "line 7: 'lable' is no keyword"),
        (r"SV\n\S+", "SV\n", "line 10: in the coefficients"),
        (r"(SV\n.*\n.*?) \d:", r"\1 x:", "line 11, entry 'x:"),
    ],
)
def test_a_damaged_file_is_refused_with_its_fault(run, pattern, replacement, message):
    edit("nu.model", pattern, replacement)
    found = run("predict nu.model three.test")
    assert (found.status, found.out) == (2, "")
    assert re.search(f"nu.model.*{message}", found.err)


def test_a_file_that_windows_has_saved_is_the_same_model(run):
    Path("m").write_bytes(b"\xef\xbb\xbf" + Path("nu.model").read_bytes().replace(b"\n", b"\r\n"))
    assert run("predict m three.test").out.split() == Path("nu.predicted").read_text().split()


@pytest.mark.parametrize("name", MODELS)
def test_the_written_model_is_svm_trains_and_is_certified(run, name):
    data, options, _ = MODELS[name]
    assert run(f"fit {data}.train {options} {WRITE}").status == 0
    ours, theirs = file.read("ours"), file.read(f"{name}.model")
    assert (ours.svm_type, ours.kernel) == (theirs.svm_type, theirs.kernel)
    assert np.array_equal(ours.labels, theirs.labels)
    assert ours.rho == pytest.approx(theirs.rho, abs=1e-4)
    if name != "precomputed":  # whose rank is low, so that its coefficients are not unique
        assert ours.vectors.toarray() == pytest.approx(theirs.vectors.toarray(), rel=1e-7)
        assert ours.coef == pytest.approx(theirs.coef, abs=1e-4)
    assert run(f"verify ours {data}.train").status == 0


@pytest.mark.parametrize("name", MODELS)
def test_libsvm_predicts_with_the_written_model_as_kernelopt_does(run, name):
    svmutil = pytest.importorskip("libsvm.svmutil")
    data, options, _ = MODELS[name]
    asked = "--probabilities" * ("--probabilities" in options)
    run(f"fit {data}.train {options} {WRITE}")
    run(f"fit {data}.train {options} -o kopt")
    ours = run(f"predict kopt {data}.test --json --decision-values {asked}").json
    model, (y, rows) = svmutil.svm_load_model("ours"), svmutil.svm_read_problem(f"{data}.test")
    # svmutil.svm_predict overruns a buffer for a nu-SVC of several classes, so this calls C's.
    nodes = [svmutil.gen_svm_nodearray(row, isKernel=name == "precomputed")[0] for row in rows]
    found = np.array([svmutil.libsvm.svm_predict(model, x) for x in nodes])
    assert found == pytest.approx(run(f"predict ours {data}.test --json").json["predictions"])
    scores = np.array(ours["decision_values"])
    clear = scores.max(axis=1) > 0 if scores.ndim == 2 else slice(None)  # one class wins outright
    assert found[clear] == pytest.approx(np.array(ours["predictions"])[clear])
    if asked:
        theirs = np.array(svmutil.svm_predict(y, rows, model, "-q -b 1")[2])
        theirs = theirs[:, np.argsort(model.get_labels())]
        assert theirs == pytest.approx(np.array(ours["probabilities"]), abs=5e-3)


@pytest.mark.parametrize("flags", ["-s 0 -c 3", "-s 1 -n 0.3", "-s 3 -p 0.7", "-s 4 -n 0.3"])
def test_copies_of_a_row_with_other_targets(run, flags):
    svmutil = pytest.importorskip("libsvm.svmutil")
    random = np.random.default_rng(1)
    X = random.integers(0, 4, (90, 2)).astype(float)
    y = X[:, 0] // 2 * 2 + (X[:, 1] > 1) if flags < "-s 2" else random.normal(X[:, 0])
    y[:6] = y[6:12]
    dump_svmlight_file(X, y, "copies", zero_based=True)
    y, rows = svmutil.svm_read_problem("copies")
    svmutil.svm_save_model("m", svmutil.svm_train(y, rows, f"-q -e 1e-9 -g 0.5 {flags}"))
    assert run("verify m copies --tol 1e-4").status == 0


@pytest.mark.parametrize(
    "options",
    [
        "two.csv",
        "two.csv --loss hard-margin --kernel gaussian:gamma=9",
        "two.csv --loss nu-hinge:nu=0.4",
        "two.csv --loss absolute --lam 0.01",
        "two.csv --loss epsilon-insensitive:epsilon=5",
        "two.csv --loss one-class --ignore y",
    ],
)
def test_tables_with_weights_are_written_and_read_back(run, options):
    X, y = rows_of("two.train")
    X[:, 2] = 0  # which must still count as a feature
    table = np.c_[np.arange(len(y)) % 4, X + [0.01, 0, 0] * np.arange(len(y))[:, None], y + 1]
    np.savetxt("two.csv", table, delimiter=",", header="w,a,b,c,y", comments="")
    run(f"fit {options} --weight w {WRITE}")
    run(f"fit {options} --weight w -o kopt")
    ignore = "--ignore y" * ("--ignore" in options)
    ours = run(f"predict ours two.csv --ignore w {ignore} --json").json["predictions"]
    assert ours == pytest.approx(run("predict kopt two.csv --json").json["predictions"])
    assert run(f"verify ours two.csv --weight w {ignore}").status == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit two.train --scale minmax", "--scale. Scale the files first"),
        ("fit two.train --impute mean", "cannot hold --impute"),
        ("fit two.train --kernel 2*linear", "the kernel 2.*--kernel linear or polynomial"),
        ("fit amounts.train", "loss Squared.*--loss epsilon-insensitive or nu-insensitive"),
        ("fit two.train --penalty l1", "--penalty squared-norm"),
        ("fit three.train --lam 0.1", "one C for all pairs"),
        ("fit words.csv", "has 'no'. Number the classes"),
        ("fit halves.csv", "has 0.5. Number the classes"),
        ("tune two.train --grid loss=hinge,logistic", "loss Logistic"),
    ],
)
def test_what_libsvm_cannot_hold_is_refused_before_the_fit(run, monkeypatch, line, message):
    monkeypatch.delattr(fit, "_train")
    monkeypatch.delattr(tune, "tuning")
    Path("words.csv").write_text("x,y\n1,yes\n2,no\n3,yes\n4,no\n")
    Path("halves.csv").write_text("x,y\n1,0.5\n2,1\n")
    found = run(f"{line} {WRITE}")
    assert (found.status, Path("ours").exists()) == (2, False)
    assert re.search(message, found.err)


@pytest.mark.parametrize("shift", [100, 1e8])
def test_terms_that_libsvm_cannot_sum_get_a_warning(run, shift):
    X, y = rows_of("two.train")
    dump_svmlight_file(X + shift, y, "far", zero_based=False)
    assert ("cancel beyond" in run(f"fit far --kernel linear {WRITE}").err) == (shift > 100)


def test_a_precomputed_model_with_no_support_is_its_constant(run):
    run(f"fit gram.train --kernel precomputed --loss epsilon-insensitive:epsilon=99 {WRITE}")
    assert set(run("predict ours gram.test --json").json["predictions"]) == {2.5}
    assert run("verify ours gram.train").status == 0


def test_an_uncertified_model_does_not_replace_one_of_libsvm(run):
    before = Path("two.model").read_text()
    found = run("fit two.train --time-limit 0 --model-format libsvm -o two.model")
    assert (found.status, Path("two.model").read_text()) == (1, before)
    assert "marked" not in found.out
    assert run("verify two.uncertified.model two.train").status == 1


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("-c 10 -g 0.5 two.train", "--kernel gaussian:gamma=0.5 --C 10"),
        ("two.train -t 1 -d 2 -g 1", "--kernel polynomial:degree=2,gamma=1,coef0=0"),
        ("two.train -s 4 -n 0.2", "--loss nu-insensitive:nu=0.2"),
        ("two.train -w-1 5 -b 1", "--class-weight -1=5 --probabilities"),
        ("two.train --gamma=2", "--kernel gaussian:gamma=2"),
    ],
)
def test_libsvms_flags_get_a_hint_that_works(run, arguments, hint):
    found = run(f"fit {arguments}")
    assert found.status == 2
    assert f"written: {hint}\n" in found.err
    assert run(f"fit two.train {hint}").status == 0


@pytest.mark.parametrize(("name", "ours"), [("rbf", "gaussian"), ("Poly:degree=2", "polynomial")])
def test_libsvms_kernel_names_get_a_hint(run, name, ours):
    assert f"is called {ours} here" in run(f"fit two.train --kernel {name}").err
