import ast
import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from matplotlib import pyplot

import glmkit as gk
from glmkit._util import limits
from glmkit.cli import main

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "glmkit"
ORDER = """
errors _util tables datasets
links families linalg likelihoods solvers data formula model inference
crosscheck saving report results api plot
__init__ cli __main__
"""
LAYERS = ORDER.split()  # a part may import only from those before it
OWNERS = {
    "patsy": {"formula", "crosscheck"},
    "statsmodels": {"crosscheck"},
    "matplotlib": {"report", "plot"},
}


def imports():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((part, [*node.module.split("."), alias.name]) for alias in node.names)


def test_imports_run_one_way():
    for part, (library, *inside) in imports():
        if library == "glmkit" and (part, inside) != ("errors", ["_util", "vocabulary"]):
            assert LAYERS.index(inside[0] if inside else "__init__") <= LAYERS.index(part), (
                part,
                inside,
            )
        assert part in OWNERS.get(library, {part}), (part, library)
        assert not (
            library == "pandas" and part in ("families", "linalg", "likelihoods", "solvers")
        ), part


def test_importing_loads_no_heavy_library():
    code = "import glmkit, sys; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {
        "statsmodels",
        "matplotlib",
        "dask",
        "jinja2",
        "scipy.stats",
        "scipy.optimize",
    }


def test_the_reference_names_everything_that_is_public():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    members = [name for name in dir(gk.Fit) if not name.startswith("_")]
    for name in (*gk.__all__, *gk.plot.__all__, *gk.datasets.__all__, *members):
        assert re.search(rf"[`.]{name}\b", text), name


def test_the_docs_state_every_limit():
    text = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    assert all(f"{value:,}" in text for name, value in vars(limits).items() if name.isupper())


def test_every_data_set_has_its_source_and_terms():
    text = (ROOT / "datasets/README.md").read_text(encoding="utf-8")
    names = sorted(path.stem for path in (ROOT / "datasets").glob("*.csv"))
    assert names == list(gk.datasets.catalog().index)
    assert all(f"`{name}`" in text for name in names)


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if re.search("```(py|console)", page.read_text(encoding="utf-8"))
]


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope, runner = (
        {"gk": gk},
        doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS),
    )
    for language, code in re.findall(
        r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL
    ):
        if language == "python":
            exec(code, scope)
        elif language == "pycon":
            examples = doctest.DocTestParser().get_doctest(code, scope, page.name, None, 0)
            assert not runner.run(examples, clear_globs=False).failed
            scope = examples.globs
        elif language == "console":
            for line in re.findall(r"^\$ glmkit (.*)", code.replace("\\\n", " "), re.MULTILINE):
                result = CliRunner().invoke(main, shlex.split(line))
                assert result.exit_code == 0, result.output
    pyplot.close("all")
