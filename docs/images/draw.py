"""Redraws the manual's pictures: `python docs/images/draw.py [NAME ...]`.

A picture is the figure of the example of the same name, one that a page's code saves, or one that
`gallery.py` draws from the gallery's code.
"""

import contextlib
import io
import re
import runpy
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

IMAGES = Path(__file__).resolve().parent
EXAMPLES = ("wine_cultivars", "red_wine", "maximal_margin", "shattering", "quantiles", "novelty")
PAGES = ("tutorial", "diagnostics", "tuning")


def store(picture: Path | io.BytesIO, name: str) -> None:
    """With a palette, a picture is a third of the size."""
    image = Image.open(picture).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    image.save(IMAGES / f"{name.replace('_', '-')}.png", optimize=True)


def draw(name: str) -> None:
    if name in EXAMPLES:
        runpy.run_path(str(IMAGES.parents[1] / "examples" / f"{name}.py"))
        plt.savefig(picture := io.BytesIO())
        store(picture, name)
        return
    if name == "gallery":
        for each in runpy.run_path(str(IMAGES / "gallery.py"))["figures"]():
            plt.savefig(picture := io.BytesIO())
            store(picture, each)
        return
    page = (IMAGES.parent / f"{name}.md").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), {})
        for path in Path(folder).glob("*.png"):
            store(path, path.stem)


if __name__ == "__main__":
    plt.switch_backend("agg")
    plt.rcParams["savefig.dpi"] = 85
    warnings.filterwarnings("ignore", ".*non-interactive")
    for name in sys.argv[1:] or (*EXAMPLES, *PAGES, "gallery"):
        print(f"== {name}")
        draw(name)
        plt.close("all")
