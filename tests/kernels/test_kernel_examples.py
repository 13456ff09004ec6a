"""The examples for strings, graphs and unlabelled points run, learn, and read files."""

import re
import runpy
import sys

import numpy as np
import pytest
from sklearn.datasets import make_circles


@pytest.fixture
def accuracies(checkout, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(checkout / "examples" / name), run_name="__main__")
        return [float(x) for x in re.findall(r"^ *([\d.]+)%", capsys.readouterr().out, re.M)]

    return run


def test_strings(accuracies, tmp_path):
    letters, *others = accuracies("strings.py")
    assert letters < 75 < 85 < min(others)
    lines = (f"{label}\t{text} {i}" for i in range(10) for label, text in ("aé", "bü"))
    (tmp_path / "texts.tsv").write_text("\n".join(lines), encoding="utf-8")
    assert accuracies("strings.py", tmp_path / "texts.tsv")[0] == 100


def test_graphs(accuracies, tmp_path):
    sizes, *others = accuracies("graphs.py")
    assert sizes < 60 < 80 < min(others)
    folder = tmp_path / "TOY"
    folder.mkdir()
    edges = [(3 * g + u, 3 * g + v) for g in range(10) for u, v in [(1, 2), (2, 3)][: 1 + g % 2]]
    tables = {"A": edges, "graph_indicator": np.arange(30) // 3 + 1, "graph_labels": [0, 1] * 5}
    for part, table in tables.items():
        np.savetxt(folder / f"TOY_{part}.txt", table, "%d", ", ")
    assert accuracies("graphs.py", folder)[1:] == [100, 100]


def test_two_moons(accuracies, tmp_path):
    plain, *deformed = accuracies("two_moons.py")
    assert plain < 85 < 97 < min(deformed)
    rings = make_circles(200, factor=0.3, noise=0.02, random_state=0)
    np.savetxt(tmp_path / "rings.csv", np.column_stack(rings), delimiter=",")
    assert min(accuracies("two_moons.py", tmp_path / "rings.csv")[1:]) > 95
