"""Writes the fixtures of a release into a new folder here, which is never changed afterwards.

PYTHONPATH=<a checkout of the release>:tests python tests/release/write.py
"""

import contextlib
import dataclasses
import inspect
import io
import json
import pickle
import tarfile
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
from release import samples, surface

import kernelopt
from kernelopt import Problem, capacity, estimators, kernels, losses, penalties, solve, svm, tuning
from kernelopt.cli import main

GAUSSIAN = kernels.Gaussian(0.7)
COMMANDS = {
    "binary": ("binary", "fit --scale standard"),
    "classes": ("classes", "fit --scale minmax --C 10"),
    "regression": ("values", "fit --loss pinball:tau=0.9 --kernel linear+matern"),
    "novelty": (None, "fit --loss one-class:nu=0.3"),
    "tuned": ("binary", "tune --scale standard --cv 2 --grid C=1,10"),
}


def draw_data():
    rng = np.random.default_rng(0)
    X = rng.random((24, 3)).round(3)
    paths = [[[n, n + 1] for n in range(3 + row % 4)] for row in range(len(X))]
    return {
        "X": X.tolist(),
        "values": (3 * X[:, 0] + X[:, 1] ** 2).round(3).tolist(),
        "gram": samples.gram_matrix(X).tolist(),
        "strings": ["".join(rng.choice(list("abé "), 8)) for _ in X],
        "edges": [[*path, [0, int(rng.integers(2, 4))]] for path in paths],
    }


def examples(module, data):
    """Each class that a module exports, with values for the parameters that have no default."""
    required = {
        "gamma": 0.1, "degree": 2, "k": 2, "kernel": GAUSSIAN, "columns": (0, 2), "p": 1.5,
        "scales": (1, 2, 3), "function": samples.double, "weight": samples.weight, "rank": 6,
        "d": samples.apart, "radius": 2.0, "points": data["vectors"][12:],
        "graph": nx.cycle_graph(24),
    }  # fmt: skip
    for name in module.__all__:
        if dataclasses.is_dataclass(kind := getattr(module, name)):
            each = inspect.signature(kind).parameters.values()
            yield name, kind(**{p.name: required[p.name] for p in each if p.default is p.empty})


def input_kind(name, kernel, data):
    special = {"MeanEmbedding": "sets", "Subtree": "trees", "Precomputed": "gram"}
    special |= {"Diffusion": "nodes", "RegularizedLaplacian": "nodes"}
    for kind in (special.get(name, "vectors"), "strings", "graphs"):
        with contextlib.suppress(kernelopt.KerneloptError):
            kernel.prepare(data[kind])
            return kind
    raise ValueError(f"Add inputs for {kernel!r}.")


def problems(data):
    """The name, the names of the data, and the parts, where these are not the default ones."""
    for name, kernel in examples(kernels, data):
        penalty = penalties.L1() if name == "Sigmoid" else penalties.SquaredNorm()
        rows = input_kind(name, kernel, data)
        yield f"kernel-{name}", {"X": rows}, {"kernel": kernel, "penalty": penalty}
    indefinite = kernels.Sigmoid(2, -1)
    for name, (rows, kernel) in {
        "algebra": ("vectors", (2 * GAUSSIAN + kernels.Linear() * GAUSSIAN + 1) ** 2),
        "function": ("vectors", kernels.from_function(samples.cauchy)),
        "sparse": ("sparse", GAUSSIAN),
        "sparse-linear": ("sparse", kernels.Linear()),
        "labelled-graphs": ("graphs", kernels.WeisfeilerLehman(2, node_label="atom")),
        "clipped": ("vectors", kernels.Repaired(indefinite)),
        "flipped": ("vectors", kernels.Repaired(indefinite, method="flip")),
        "shifted": ("vectors", kernels.Repaired(indefinite, method="shift")),
        "string-landmarks": ("strings", kernels.Nystroem(kernels.Spectrum(2), 5)),
    }.items():
        yield f"kernel-{name}", {"X": rows}, {"kernel": kernel, "loss": losses.Absolute()}
    for name, loss in [
        *examples(losses, data),
        ("sum", losses.Absolute() + 0.5 * losses.Squared() + 1),
        ("cvxpy", losses.from_cvxpy(samples.linex)),
        ("function", losses.from_function(samples.quadratic)),
        ("subclass", samples.Counts()),
    ]:
        y = {"classification": "binary", "regression": "values", "novelty": None}[loss.task]
        yield f"loss-{name}", {"y": y}, {"kernel": kernels.Gaussian(5), "loss": loss}
    for name, penalty in [
        *examples(penalties, data),
        ("sum", penalties.Norm() + 0.5 * penalties.SquaredNorm()),
        ("cvxpy", penalties.from_cvxpy(samples.cubic)),
        ("subclass", samples.Quartic()),
    ]:
        yield f"penalty-{name}", {}, {"penalty": penalty}
    yield "covariates", {"X": "frame", "sample_weight": "weights", "covariates": "covariates"}, {}
    yield "no-intercept", {}, {"fit_intercept": False}


def own_estimators():
    classifier, regressor = estimators.KernelClassifier, estimators.KernelRegressor
    yield "binary", {"y": "binary"}, classifier()
    yield "logistic", {"y": "binary"}, classifier(kernel=GAUSSIAN, loss=losses.Logistic())
    yield "ovo", {"y": "classes"}, classifier(multiclass="ovo", C=10)
    yield "ovr", {"y": "classes"}, classifier(multiclass="ovr", class_weight={"a": 2.0})
    yield "sparse", {"X": "sparse", "y": "classes"}, classifier()
    yield "precomputed", {"X": "gram", "y": "classes"}, classifier(kernel=kernels.Precomputed())
    yield "strings", {"X": "strings", "y": "binary"}, classifier(kernel=kernels.Spectrum(2))
    yield "frame", {"X": "frame", "sample_weight": "weights"}, regressor()
    yield "outputs", {"y": "outputs"}, regressor(kernel=GAUSSIAN)
    yield "novelty", {"y": None}, estimators.NoveltyDetector()
    yield "ball", {"y": None}, estimators.NoveltyDetector(loss=losses.EnclosingBall(0.3))


def presets():
    targets = {svm.SVC: "classes", svm.NuSVC: "classes", svm.OneClassSVM: None}
    for kind in (svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR, svm.OneClassSVM, svm.KernelRidge):
        name, y = kind.__name__, targets.get(kind, "values")
        yield name, {"y": y}, kind()
        yield f"{name}-sparse", {"X": "sparse", "y": y}, kind(kernel="linear")
        yield f"{name}-precomputed", {"X": "gram", "y": y}, kind(kernel="precomputed")
        if y == "classes":
            yield f"{name}-binary", {"y": "binary"}, kind(kernel="poly")
            for labels in ("binary", "classes"):
                model = kind(probability=True, random_state=0)
                yield f"{name}-{labels}-probability", {"y": labels}, model
    yield "SVR-frame", {"X": "frame", "sample_weight": "weights"}, svm.SVR()
    yield "KernelRidge-outputs", {"y": "outputs"}, svm.KernelRidge(kernel="rbf")


def case_of(names):
    names = {"X": "vectors", "y": "values"} | names
    return {"data": {key: name for key, name in names.items() if name}}


class Writer:
    def __init__(self, folder, scratch):
        self.data, self.scratch = samples.read_data(folder), scratch
        self.files, self.cases = {}, {}

    def keep(self, name, model, case, content=None):
        """Keeps a model's pickle or file, and then what the model answers."""
        if name.endswith(".kopt"):
            model.save(self.scratch / name)
            self.files[name] = (self.scratch / name).read_bytes()
            with np.load(self.scratch / name) as archive:
                parts = json.loads(archive["model.json"])["parts"]
            case = case | {"functions": [part["user"] for part in parts if "user" in part]}
        else:
            self.files[name] = pickle.dumps(model if content is None else content, protocol=5)
        self.cases[name] = case | {"answers": samples.answers(model, self.data, case)}

    def load(self, name):
        functions = {each: samples.USER_CODE[each] for each in self.cases[name]["functions"]}
        return kernelopt.load(self.scratch / name, functions=functions)

    def solutions(self):
        for name, names, parts in problems(self.data):
            case = case_of(names)
            parts = {"kernel": GAUSSIAN, "loss": losses.Squared(), "lam": 0.01} | parts
            solution = solve(Problem(**samples.training(self.data, case), **parts))
            assert solution.status == "optimal", name
            self.keep(f"{name}.kopt", solution, case)
            self.keep(f"solution-{name}.pickle", solution, case)
        for name in ("loss-Hinge", "loss-subclass", "kernel-Nystroem", "covariates"):
            case = case_of({}) | {"data": self.cases[f"{name}.kopt"]["data"]}
            self.keep(f"loaded-{name}.pickle", self.load(f"{name}.kopt"), case)

    def estimators(self):
        for name, names, model in own_estimators():
            case = case_of(names)
            model.fit(**samples.training(self.data, case))
            if hasattr(model, "predict_proba"):
                self.keep(f"uncalibrated-{name}.pickle", model, case)
            self.keep(f"estimator-{name}.pickle", model, case)
            self.keep(f"estimator-{name}.kopt", model, case)
            self.keep(f"loaded-estimator-{name}.pickle", self.load(f"estimator-{name}.kopt"), case)
        for name, names, model in presets():
            case = case_of(names)
            model.fit(**samples.training(self.data, case))
            self.keep(f"svm-{name}.pickle", model, case)

    def results(self):
        case = case_of({"y": "binary"})
        rows = samples.training(self.data, case)
        problem = Problem(**rows, kernel=GAUSSIAN, loss=losses.Hinge(), C=10)
        self.files["result-problem.pickle"] = pickle.dumps(problem.replace(), protocol=5)
        solution, path = solve(problem), tuning.path(problem, [0.1, 0.01])
        tuned = tuning.tune(problem, {"C": [1, 10], "kernel__gamma": [0.5, 2]}, cv=2, tol=1e-6)
        self.keep("result-solution.pickle", solution, case)
        self.keep("result-tuning.pickle", tuned.solution, case, tuned)
        self.keep("result-path.pickle", path[1], case, path)
        others = {
            "certificate": solution.certificate,
            "report": capacity.report(solution),
            "ranking": capacity.structural_risk(path),
            "shattering": capacity.shatters(GAUSSIAN, rows["X"][:4]),
            "unfitted": [estimators.KernelClassifier(C=10), svm.SVC(C=10)],
        }
        self.files["result-others.pickle"] = pickle.dumps(others, protocol=5)

    def commands(self):
        for name, (y, line) in COMMANDS.items():
            frame = self.data["frame"].assign(**({"y": self.data[y]} if y else {}))
            stem, (command, *flags) = self.scratch / f"command-{name}", line.split()
            frame[: samples.SPLIT].to_csv(f"{stem}-train.csv", index=False)
            frame[samples.SPLIT :].to_csv(f"{stem}-new.csv", index=False)
            assert main([command, f"{stem}-train.csv", *flags, "-o", f"{stem}.kopt"]) == 0
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                main(["predict", f"{stem}.kopt", f"{stem}-new.csv", "--json"])
            case = {"command": line, "printed": json.loads(printed.getvalue())}
            self.cases[f"{stem.name}.kopt"] = case
        self.files |= {path.name: path.read_bytes() for path in self.scratch.glob("command-*")}


def write_json(path, entries):
    """One entry a line."""
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_objects(folder):
    X, y = samples.numeric_objects()
    kernel = GAUSSIAN + kernels.Linear()
    solution = solve(Problem(X, y, kernel=kernel, loss=losses.Hinge(), C=10))
    solution.save(folder / "objects-solution.kopt")
    classifier = estimators.KernelClassifier(kernel=kernel, C=10).fit(X, y)
    classifier.save(folder / "objects-classifier.kopt")


def write(folder):
    folder.mkdir()
    write_json(folder / "data.json", draw_data())
    write_json(folder / "names.json", surface.names(inherited=False))
    write_json(folder / "options.json", surface.options())
    write_objects(folder)
    with tempfile.TemporaryDirectory() as scratch:
        writer = Writer(folder, Path(scratch))
        writer.solutions()
        writer.estimators()
        writer.results()
        writer.commands()
    write_json(folder / "cases.json", writer.cases)
    with tarfile.open(folder / "files.tar.xz", "w:xz") as archive:
        for name, content in sorted(writer.files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    write(Path(__file__).with_name(kernelopt.__version__))
