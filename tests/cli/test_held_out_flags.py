import re
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

from glmkit.cli import main


@pytest.fixture
def run(mixed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mixed[:160].to_csv("train.csv", index=False)
    mixed[160:].to_csv("test.csv", index=False)

    def run(formula, flags, **options):
        words = ["fit", "train.csv", formula, "--no-crosscheck", *shlex.split(flags)]
        return CliRunner().invoke(main, words, catch_exceptions=False, **options)

    return run


def first_figure(output, label):
    return float(re.findall(rf"^{label} +(\S+)", output, re.MULTILINE)[-1])


def squared_error(train, test):
    """Of the training mean."""
    return pytest.approx(((test.amount - train.amount.mean()) ** 2).mean(), rel=1e-3)


def test_held_out_rows_are_scored_alone_and_in_a_comparison(run, mixed):
    expected = squared_error(mixed[:160], mixed[160:])
    assert first_figure(run("amount ~ 1", "--test test.csv").output, "deviance") == expected
    compared = run("amount ~ x", "--test test.csv --compare '. ~ 1'").output
    assert first_figure(compared, "model 2") == expected


def test_cross_validation_prints_each_fold_and_their_mean(run, mixed):
    output, train = run("amount ~ 1", "--cross-validate h").output, mixed[:160]
    p, q = (first_figure(output, label) for label in "pq")
    assert p == squared_error(train[train.h == "q"], train[train.h == "p"])
    assert first_figure(output, "mean") == pytest.approx(np.mean([p, q]), rel=1e-3)


def test_unseen_reaches_the_held_out_rows(run, mixed):
    mixed[160:].replace({"g": {"c": "new"}}).to_csv("test.csv", index=False)
    assert "never saw" in run("amount ~ g", "--test test.csv").stderr
    assert run("amount ~ g", "--test test.csv --unseen nan").exit_code == 0


def test_piped_rows_serve_the_report(run, mixed, tmp_path):
    result = run("amount ~ 1", "--test - --report out.html", input=mixed[160:].to_csv(index=False))
    assert result.exit_code == 0 and "Mean deviance" in (tmp_path / "out.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--penalty ridge --ci wald", "--ci does not go with --penalty"),
        ("--unseen nan", "--unseen goes with --test or --cross-validate"),
    ],
)
def test_flags_with_no_meaning_are_refused_before_the_fit(run, flags, words):
    result = run("amount ~ x", flags)
    assert result.exit_code == 1 and words in result.stderr and not result.stdout
