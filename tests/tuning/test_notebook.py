"""The tables that a notebook shows."""

from xml.etree import ElementTree

import numpy as np
import pytest

from kernelopt import (
    Function,
    Minimize,
    Problem,
    Variable,
    kernels,
    load,
    losses,
    solve,
    svm,
    tuning,
)

pytestmark = pytest.mark.filterwarnings("ignore::kernelopt.tuning.TuningWarning")

X = np.random.default_rng(0).normal(size=(24, 2))
PROBLEM = Problem(X, X[:, 0] ** 2, kernel=kernels.Gaussian(1.0), loss=losses.Squared(), C=1)
MARKUP = "<b>&amp;</b>"


def tables(result):
    """Each one's rows of text, after the markup has been parsed."""
    root = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    assert {each.tag for each in root.iter()} <= {"div", "table", "caption", "tr", "th", "td"}
    return [[[cell.text for cell in row] for row in table.iter("tr")] for table in root]


def test_a_search_shows_its_best_points_and_users_text_as_text():
    def score(model, X, y):
        return -abs(model.C - 7)

    score.__name__ = MARKUP
    grid = {"C": range(1, 8), "class_weight": [{MARKUP: 2}, None], "max_iter": [-5, -1]}
    result = tuning.tune(
        svm.SVC(), grid, X, np.where(X[:, 0] > 0, MARKUP, "b"), cv=0.5, scoring=score
    )
    best, (names, *rows) = tables(result)
    assert dict(best)[MARKUP] == "0"
    assert dict(best)["note"].startswith("14 of 28 points failed")
    assert names[:4] == ["C", "class_weight", "max_iter", "score"]
    assert rows[0][:2] == ["7", str({MARKUP: 2})]
    assert [row[3] for row in rows] == [str(-(rank // 2)) for rank in range(10)]


def test_a_long_path_shows_its_ends_and_some_between():
    path = tuning.path(PROBLEM, np.logspace(0, -2, 21))
    ((names, *rows),) = tables(path)
    assert (names[0], len(rows), rows[0][0], rows[-1][0]) == ("lam", 10, "1", "0.01")


def test_a_solution_shows_its_proof_and_its_parts_also_once_loaded(tmp_path):
    f, level = Function(kernels.Gaussian(1.0), name=MARKUP), Variable(name="level")
    objective = losses.Squared()(f(X) + level * X[:, 1], X[:, 0]).mean() + f.norm() ** 2
    for problem, name in ((PROBLEM, "kernel"), (Minimize(objective), MARKUP)):
        (solution := solve(problem)).save(tmp_path / "model")
        (rows,), (loaded,) = tables(solution), tables(load(tmp_path / "model"))
        assert rows == loaded
        assert dict(rows)["status"] == "optimal"
        assert float(dict(rows)["primal objective"]) == pytest.approx(
            solution.certificate.primal_objective
        )
        assert "Gaussian" in dict(rows)[name]
    assert float(dict(rows)["level"]) == pytest.approx(solution[level], abs=1e-4)


def test_a_descent_shows_its_best_point():
    descent = tuning.descend(PROBLEM, ["C"], cv=2, max_points=2)
    assert dict(tables(descent)[0])["C"] == f"{descent.best_params['C']:.4g}"
