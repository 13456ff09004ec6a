"""The manual's code runs, and its pictures exist."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES.remove(ROOT / "docs" / "gallery.md")  # language/test_gallery.py runs it
BLOCK = re.compile(r"^( *)```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def run_page(page):
    """Runs the Python blocks in order, in one namespace. Tracebacks give the page's own lines."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code = re.sub(rf"(?m)^{block[1]}", "", block[2])
        exec(compile("\n" * text.count("\n", 0, block.start(2)) + code, page, "exec"), namespace)
    return namespace


@pytest.mark.filterwarnings("ignore:.*non-interactive")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_and_its_pictures_exist(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    try:
        run_page(page)
    finally:
        plt.close("all")
    for picture in re.findall(r"!\[[^\]]*\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        assert (page.parent / picture).is_file()


def test_blocks_share_names_and_a_failure_names_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 0\n```\n```text\nx = 1\n```\n- a\n  ```python\n  1 / x\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError) as caught:
        run_page(page)
    assert caught.traceback[-1].lineno + 1 == 9
