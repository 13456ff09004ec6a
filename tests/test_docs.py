"""The manual's code and commands run, its links lead somewhere, and its lists are true."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from kernelopt.cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN = [page for page in PAGES if page.name != "gallery.md"]  # language/test_gallery.py runs that
#: What a page says of its results, in its own names.
CLAIMS = {
    "tutorial.md": [
        "X_test.max() > 1000 and np.mean(load('tumours.kopt').predict(X_test) == y_test) > 0.93",
        "capped.predict(hours).max() <= 4 + 1e-12 < stock.predict(hours).max()",
    ],
    "data.md": [
        "flagged.mean() > 1.4 * np.mean(y == 'yes')",
        "abs(chances.mean() - np.mean(y == 'yes')) < 0.02",
        "np.mean(pd.read_csv('scored.csv')['prediction'] == y) > 0.95",
        "abs(solution.offsets[0] + 5) < 0.6",
    ],
    "tuning.md": [
        "min(scores) > 0.9",
        "list(solution.kernel_weights.nonzero()[0]) == [3, 11, 20, 37]",
    ],
}
BLOCK = re.compile(r"^( *)```(python|sh)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def run_page(page):
    """Runs the Python blocks in order, in one namespace, and the `kernelopt` commands between them.

    Tracebacks give the page's own lines.
    """
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code = re.sub(rf"(?m)^{block[1]}", "", block[3])
        if block[2] == "python":
            above = "\n" * text.count("\n", 0, block.start(3))
            exec(compile(above + code, page, "exec"), namespace)
            continue
        for line in re.findall(r"(?m)^kernelopt ([^>\n]*)", code.replace("\\\n", "")):
            assert main(shlex.split(line, comments=True)) == 0, line
    return namespace


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", each.lower()).strip().replace(" ", "-") for each in headings}


@pytest.mark.filterwarnings("ignore:.*non-interactive")
@pytest.mark.parametrize("page", RUN, ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").mkdir()
    shutil.copy(ROOT / "examples" / "winequality-red.csv", "examples")
    plt.switch_backend("agg")
    try:
        names = run_page(page)
    finally:
        plt.close("all")
    for claim in CLAIMS.get(page.name, ()):
        assert eval(claim, names), claim


def test_links_and_pictures_lead_somewhere():
    for page in [*PAGES, ROOT / "examples" / "README.md"]:
        prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.is_file(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)


def test_the_three_tables_of_contents_list_every_page_in_one_order():
    def listed(name, pattern):
        return re.findall(pattern, (ROOT / name).read_text(encoding="utf-8"))

    readme = listed("README.md", r"\| \[(.*?)\]\(docs/(.*?)\) \|")
    assert readme == listed("docs/index.md", r"\| \[(.*?)\]\((.*?)\) \|")
    assert readme == listed("mkdocs.yml", r" {6}- (.*): (.*\.md)")
    assert {name for _, name in readme} == {p.name for p in PAGES} - {"README.md", "index.md"}


def test_the_api_page_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "api.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "Run python docs/api.py"


def test_a_command_that_fails_fails_its_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```sh\npip install .\nkernelopt fit \\\n  absent.csv > out\n```\n")
    with pytest.raises(AssertionError, match=r"fit +absent\.csv"):
        run_page(page)


def test_blocks_share_names_and_a_failure_names_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 0\n```\n```text\nx = 1\n```\n- a\n  ```python\n  1 / x\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError) as caught:
        run_page(page)
    assert caught.traceback[-1].lineno + 1 == 9
