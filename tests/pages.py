"""Reading a report, for the tests of what it says."""

import html
import re


def page_of(fit, tmp_path, **options):
    fit.report(tmp_path / "report.html", **options)
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())
