"""Run the tutorial and the guides, and write their pictures and printouts afresh.

An image on such a page is the figure that the code above it leaves open, and an `output` block is
what that code prints.
"""

import contextlib
import io
import re
import tempfile
import warnings
from pathlib import Path

import matplotlib
from matplotlib import pyplot
from PIL import Image

import glmkit as gk

FOLDER = Path(__file__).resolve().parent
PAGES = [FOLDER / "tutorial.md", *sorted((FOLDER / "guides").glob("*.md"))]
BLOCK_OR_IMAGE = re.compile(r"```(\w+)\n(.*?)```|!\[[^\]]*\]\(([^)]+)\)", re.DOTALL)
DOTS_PER_INCH = 100  # a figure of 9 inches then fills the width of a page
COLOURS = 128  # enough for smooth edges, in a much smaller file than full colour


def save_figure(path: Path) -> None:
    if not pyplot.get_fignums():
        raise SystemExit(f"The code above {path.name} draws no figure.")
    drawn = io.BytesIO()
    pyplot.savefig(drawn, dpi=DOTS_PER_INCH)
    pyplot.close("all")
    picture = Image.open(drawn).convert("RGB")
    picture.quantize(COLOURS, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def rebuild(page: Path) -> None:
    scope: dict[str, object] = {}
    printed = ""

    def follow(match: re.Match[str]) -> str:
        nonlocal printed
        language, code, image = match.groups()
        if image:
            save_figure(page.parent / image)
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as stream:
                exec(code, scope)
            printed = re.sub(r" +\n", "\n", stream.getvalue())
        elif language == "output":
            return f"```output\n{printed}```"
        return match[0]

    page.write_text(BLOCK_OR_IMAGE.sub(follow, page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    matplotlib.use("Agg")
    warnings.simplefilter("ignore", gk.GlmkitWarning)  # some examples go wrong on purpose
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for page in PAGES:
            rebuild(page)
            print(f"Wrote {page.name}")
