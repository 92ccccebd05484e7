import ast
import doctest
import inspect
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
from glmkit.crosscheck.verdict import Crosscheck
from glmkit.results.halfspace import Halfspace, Perceptron
from glmkit.results.median import MedianFit
from glmkit.tables.table import Table

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "glmkit"
ORDER = """
errors _util tables datasets
links families linalg likelihoods solvers data formula model inference
crosscheck saving report results api plot sklearn
__init__ cli __main__
"""
LAYERS = ORDER.split()  # a part may import only from those before it
OWNERS = {
    "sklearn": {"sklearn"},
    "patsy": {"formula", "crosscheck"},
    "statsmodels": {"crosscheck"},
    "matplotlib": {"report", "plot"},
}
# They start with an underscore, but belong to everyone.
NOT_PRIVATE = {"_util", "_replace", "_make", "_asdict"}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def part_of(module):
    return (*module.split("."), "__init__")[1]


NODES = {
    module_name(path): list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    for path in sorted(PACKAGE.rglob("*.py"))
}


def imported(module):
    """Each name as a list, such as ["glmkit", "links", "Log"], wherever it is imported."""
    for node in NODES[module]:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def imports():
    return ((part_of(module), name) for module in NODES for name in imported(module))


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


def test_no_two_modules_import_each_other():
    def home(name):
        return ".".join(name) if ".".join(name) in NODES else ".".join(name[:-1])

    edges = {(module, home(name)) for module in NODES for name in imported(module)}
    assert [(a, b) for a, b in sorted(edges) if a < b and (b, a) in edges] == []


def is_private(name):
    """Names such as __init__ and _repr_html_ are protocols."""
    return name.startswith("_") and not name.endswith("_") and name not in NOT_PRIVATE


def defined(module):
    for node in NODES[module]:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] if ast.unparse(node.value) in ("self", "cls") else []


def touched(module):
    for node in NODES[module]:
        match node:
            case ast.Attribute(attr=name):
                yield name
            case ast.Call(ast.Name("getattr" | "setattr" | "hasattr"), [_, ast.Constant(name), *_]):
                yield name


def test_no_package_uses_anothers_private_names():
    own = {(part_of(module), name) for module in NODES for name in defined(module)}
    found = set()
    for module in NODES:
        part = part_of(module)
        names = [name for name in touched(module) if (part, name) not in own]
        for path in imported(module):
            if path[:2] != ["glmkit", part]:
                names += path
        found |= {f"{module} uses {name}" for name in names if is_private(name)}
    assert sorted(found) == []


def test_importing_loads_no_heavy_library():
    code = "import glmkit, sys; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {
        "statsmodels",
        "matplotlib",
        "dask",
        "sklearn",
        "jinja2",
        "scipy.stats",
        "scipy.optimize",
        "scipy.sparse.linalg",
        "glmkit.solvers.mixed",
        "glmkit.solvers.absorbed",
        "glmkit.inference.check",
        "glmkit.saving.decode",
    }


def test_the_reference_names_everything_that_is_public():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    members = [name for name in dir(gk.Fit) if not name.startswith("_")]
    for name in (*gk.__all__, *gk.plot.__all__, *gk.datasets.__all__, *members):
        assert re.search(rf"[`.]{name}\b", text), name


def docstring(value):
    """Its own, and not the signature that a dataclass makes up."""
    is_described = inspect.isroutine(value) or isinstance(value, type | property)
    text = (value.__doc__ if is_described else None) or ""
    return "" if isinstance(value, type) and text.startswith(f"{value.__name__}(") else text


def lineage(kind):
    return [base for base in kind.__mro__ if base.__module__.startswith("glmkit")]


def undocumented_members(kind, named):
    """A plain attribute cannot have a docstring, so its class's must name it."""
    bases = lineage(kind)
    for name in named:
        owners = [b for b in bases if name in vars(b) or name in inspect.get_annotations(b)]
        values = [vars(owner).get(name) for owner in owners]
        if not owners or any(map(docstring, values)):
            continue
        is_plain = not (inspect.isroutine(values[-1]) or isinstance(values[-1], property))
        if not (is_plain and any(re.search(rf"\b{name}\b", docstring(b)) for b in bases)):
            yield f"{owners[-1].__name__}.{name}"


def test_everything_that_is_public_has_a_docstring():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    named = set(re.findall(r"[`.]([A-Za-z]\w*)(?=[`(])", text))
    public = [
        value
        for module in (gk, gk.plot, gk.datasets, gk.links)
        for name, value in vars(module).items()
        if name in named and callable(value)
    ]
    lacking = set()
    for value in (*public, Halfspace, Perceptron, MedianFit, Crosscheck, Table):
        if not any(map(docstring, lineage(value) if isinstance(value, type) else [value])):
            lacking.add(value.__name__)
        if isinstance(value, type):
            lacking.update(undocumented_members(value, named))
    assert sorted(lacking) == []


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
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if re.search("```(py|console)", page.read_text(encoding="utf-8"))
]


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scope, runner = (
        {"gk": gk},
        doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS),
    )
    for language, code in re.findall(
        r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL
    ):
        if language == "python":
            capsys.readouterr()
            exec(code, scope)
        elif language == "output":
            assert capsys.readouterr().out.split() == code.split(), "Run `make guides`."
        elif language == "pycon":
            examples = doctest.DocTestParser().get_doctest(code, scope, page.name, None, 0)
            assert not runner.run(examples, clear_globs=False).failed
            scope = examples.globs
        elif language == "console":
            for line in re.findall(r"^\$ glmkit (.*)", code.replace("\\\n", " "), re.MULTILINE):
                result = CliRunner().invoke(main, shlex.split(line))
                assert result.exit_code == 0, result.output
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_links_and_pictures_exist(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
