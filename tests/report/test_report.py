import csv
import html
import io
import re
import shutil
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from models_of_mixed import every_family, fit_to
from pages import page_of, text_of

import glmkit as gk

HOSTILE = [
    "<script>alert(1)</script>",
    "$x_1$",
    "a & b%",
    "=SUM(A1)",
    "北京",
    "Москва",
    "_under",
    r"$\bad{$",
]


@pytest.fixture
def hostile(mixed):
    data = mixed.assign(level=np.resize(HOSTILE, len(mixed))).rename(columns={"x": "<b>$y$</b>"})
    return gk.glm("yes ~ level + `<b>$y$</b>`", data, "bernoulli")


@every_family
def test_every_family_has_a_small_offline_report(mixed, family, tmp_path):
    page = page_of(fit_to(mixed, family), tmp_path)
    assert page.count("<svg") >= 5 and "is not shown" not in page and len(page) < 1_000_000
    assert not re.search(
        r"https?://|<script|\bnan\b", text_of(page) + re.sub(r"base64,[^\"]*", "", page)
    )


def test_the_report_gives_the_fits_numbers_and_a_call_that_reproduces_it(doctors, tmp_path):
    fit = gk.glm("deaths ~ smoker + age", doctors, "poisson", exposure="person_years")
    page = page_of(fit, tmp_path, labels={"smoker": "Smokes"}, test=doctors.head(6))
    assert (
        "Smokes <0.001 no 5 101 39,220 reference "
        "yes 5 630 142,247 0.355 0.107 1.43 1.16 to 1.77 <0.001" in text_of(page)
    )
    assert "statsmodels agrees" in page and "held-out" in page and "in-sample" not in page
    scope = {"data": doctors}
    exec(html.unescape(re.search("<pre>(.*?)</pre>", page, re.DOTALL)[1]), scope)
    assert scope["fit"].params.equals(fit.params)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda d: gk.glm("I(x > 0) ~ x + z", d, "bernoulli"), "Complete separation"),
        (lambda d: gk.glm("I(count * (g != 'c')) ~ x + g", d, "poisson"), "−∞"),
        (lambda d: gk.glm("g ~ I(g == 'a') + x", d, "multinomial"), "separation"),
        (lambda d: gk.glm("amount ~ x + I(2 * x)", d), "not estimable"),
        (lambda d: gk.glm("count ~ x", d, "poisson", max_iter=1), "DID NOT CONVERGE"),
        (
            lambda d: gk.glm("I(count * (z > 2)) ~ z", d, "poisson", link="identity"),
            "edge of the valid region",
        ),
        (lambda d: gk.glm("amount ~ x + z", d.head(3)), "Saturated model"),
        (lambda d: gk.glm("I(2 * x) ~ x", d), "Linear regression"),
        (lambda d: gk.glm("yes ~ 1", d, "bernoulli"), "Intercept"),
        (lambda d: gk.glm("yes ~ x", d, "bernoulli", firth=True), "Not cross-checked"),
        (lambda d: gk.glm("amount ~ C(id)", d), "Every level of id"),
        (lambda d: gk.lad("amount ~ x + g", d), "the median of amount"),
        (lambda d: gk.linear_separator("h ~ x + z", d, soft=True), "Decision boundary"),
        (lambda d: gk.perceptron("h ~ x + g", d, max_updates=50), "DID NOT CONVERGE"),
        (lambda d: gk.compare(gk.glm("amount ~ x", d), gk.glm("amount ~ x + g", d)), "F test"),
    ],
)
def test_awkward_fits_get_a_truthful_report(mixed, make, words, tmp_path):
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        fit = make(mixed)
    assert words in text_of(page_of(fit, tmp_path))


def test_users_text_stays_text_in_the_page_and_its_plots(hostile, tmp_path):
    page = page_of(hostile, tmp_path, title="</title><i>", labels={"yes": "<u>"})
    drawn = html.unescape(" ".join(re.findall(r"<text[^>]*>([^<]*)</text>", page)))
    assert not re.search("<script|<i>|<u>|<b>[$]", page + hostile._repr_html_())
    assert all(text in text_of(page) for text in HOSTILE)
    assert all(text in drawn for text in [*HOSTILE[1:], "<b>$y$</b>"])


def test_users_text_stays_text_in_exports(hostile):
    table = hostile.effect("level")
    assert [row[0] for row in csv.reader(io.StringIO(table.to_csv()))][1:] == [
        f"'{x}" if x[0] == "=" else x for x in sorted(HOSTILE)
    ]
    assert all(
        text in table.to_latex()
        for text in [
            r"\$x\_1\$",
            r"a \& b\%",
            r"\textless{}script",
            "北京",
            r"\textbackslash{}bad\{",
        ]
    )
    assert all(text in table.to_markdown() for text in [r"\<script\>", r"\$x_1\$", r"\_under"])


def test_plots_draw_on_the_given_axes_and_leave_matplotlib_alone(mixed, tmp_path):
    before = dict(matplotlib.rcParams), pyplot.get_fignums()
    binary, counts = (
        gk.glm("yes ~ x + z", mixed, "bernoulli"),
        gk.glm("count ~ x * g", mixed, "poisson"),
    )
    lasso = binary.refit(penalty="lasso")
    additive = gk.glm("I(amount + id / 9) ~ s(x, k=4) + (1 | id)", mixed)
    for name in gk.plot.__all__:
        ax = Figure().add_subplot()
        arguments = {
            "effect": (counts, "x", "g"),
            "rootogram": (counts,),
            "means": (counts, "g"),
            "relativities": (counts, "g"),
            "dose_response": (counts, "x", 0),
            "caterpillar": (additive,),
            "smooth": (additive,),
            "path": (lasso,),
            "cross_validation": (lasso,),
            "double_lift": (counts, counts.refit(". ~ x")),
            "convergence": (binary, binary.refit(method="gradient")),
        }
        assert getattr(gk.plot, name)(*arguments.get(name, (binary,)), ax=ax) is ax
        assert ax.has_data() and ax.get_xlabel()
        ax.figure.savefig(io.BytesIO())
    page_of(binary, tmp_path)
    assert (dict(matplotlib.rcParams), pyplot.get_fignums()) == before


def test_reports_open_cleanly_on_a_phone(hostile, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    page_of(hostile, tmp_path, title="W" * 90)
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, problems, requests = browser.new_page(viewport={"width": 390, "height": 800}), [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        paths = [tmp_path / "report.html", *(Path(__file__).parents[2] / "reports").glob("*.html")]
        for path in paths:
            page.goto(path.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
        browser.close()
    assert not problems and [url for url in requests if not url.startswith("data:")] == [
        path.as_uri() for path in paths
    ]
