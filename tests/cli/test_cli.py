import importlib
import io
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("datasets", ["doctors", "person_years"]),
        (
            "fit doctors 'deaths ~ age + smoker' -f poisson --exposure person_years "
            "--exponentiate --ci profile",
            ["1.426", "Rate ratio", "agrees"],
        ),
        (
            "fit election 'vote ~ party * age' -f bernoulli --event Clinton --reference "
            "party=Republican --anova --drop1 --check --vif",
            ["'Clinton' (the event)", "party[T.Democrat]", "Type II"],
        ),
        (
            "fit engel 'food ~ income' --cov HC3 --wald-test 'income = 0.5' --marginal-effects "
            "--effect income",
            ["HC3", "Wald F test"],
        ),
        (
            "fit visits 'visits ~ health' -f tweedie --power 1.5 --no-crosscheck --contrasts "
            "health --adjust holm --compare '. ~ 1'",
            ["poor - fair", "F test"],
        ),
        (
            "fit travel 'mode ~ income' -f multinomial --method gradient",
            ["bus against car", "gradient ascent"],
        ),
        ("fit engel 'food ~ income' --model lad", ["81.48"]),
        (
            "fit election 'vote ~ age' --model perceptron --max-updates 20",
            ["Warning: The perceptron did not converge"],
        ),
        ("fit election 'vote ~ conservatism' --model separator --soft", ["Soft linear separator"]),
    ],
)
def test_the_command_reaches_every_model_and_tool(run, line, words):
    result = run(line)
    assert result.exit_code == 0 and all(word in result.output for word in words), result.output


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit doctor 'deaths ~ age'", "Did you mean 'doctors'"),
        ("fit absent.csv 'y ~ x'", "no file 'absent.csv'"),
        ("fit doctors 'deaths ~ agee'", "Did you mean 'age'"),
        ("fit doctors 'deaths ~ age' --model lad --firth", "--firth does not apply"),
        ("fit doctors 'deaths ~ age' --power 1.5", "--power goes with --family tweedie"),
        ("fit doctors 'deaths ~ age' --model lad --hurdle '~ 1'", "--hurdle does not apply"),
        ("fit doctors 'deaths ~ age' --report nowhere/out.html", "Cannot write"),
        ("predict absent.json doctors", "Cannot read"),
    ],
)
def test_a_mistake_is_a_message_and_a_failure(run, line, words):
    result = run(line)
    assert result.exit_code == 1 and words in result.stderr and "Traceback" not in result.output


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--dispersion '~ age'", {"dispersion": "~ age"}),
        ("--zero-inflation '~ 1'", {"zero_inflation": "~ 1"}),
        ("--hurdle '~ smoker'", {"hurdle": "~ smoker"}),
        ("--family tweedie", {"family": "tweedie"}),
    ],
)
def test_flags_reach_glm_as_typed(run, monkeypatch, flags, options):
    calls = []

    def glm(formula, data, **given):
        calls.append(given)
        return gk.glm(formula, data)

    monkeypatch.setitem(importlib.import_module("glmkit.cli.fit")._MODELS, "glm", glm)
    assert run(f"fit doctors 'deaths ~ age' --no-crosscheck {flags}").exit_code == 0
    assert calls == [options]


def into_a_closed_pipe(line, *streams):
    reader, writer = os.pipe()
    os.close(reader)
    targets = {"stderr": subprocess.PIPE} | dict.fromkeys(streams, writer)
    try:
        return subprocess.run([sys.executable, "-m", "glmkit", *shlex.split(line)], **targets)
    finally:
        os.close(writer)


def test_a_closed_pipe_loses_no_file_and_ends_quietly(run):
    done = into_a_closed_pipe(
        "fit engel 'food ~ income' --report r.html --table t.csv --save m.json", "stdout"
    )
    assert done.returncode == 0
    assert done.stderr.decode().splitlines() == ["Wrote t.csv", "Wrote m.json", "Wrote r.html"]
    assert "</html>" in Path("r.html").read_text(encoding="utf-8")
    Path("new.csv").write_text("income\n500\n")
    assert not into_a_closed_pipe("predict m.json new.csv", "stdout").stderr


def test_a_warning_into_a_closed_pipe_does_not_stop_the_fit(run):
    line = "fit engel 'food ~ income + I(2 * income)' --save m.json"
    assert into_a_closed_pipe(line, "stdout", "stderr").returncode == 0
    assert len(gk.load("m.json").aliased) == 1


def test_a_file_that_cannot_be_written_does_not_hide_the_fit(run):
    result = run("fit engel 'food ~ income' --save nowhere/m.json")
    assert result.exit_code == 1 and "0.4852" in result.stdout


@pytest.mark.parametrize("source", ["csv", "parquet"])
@pytest.mark.parametrize("target", ["csv", "parquet"])
def test_predict_streams_and_keeps_rows_and_columns(run, mixed, monkeypatch, source, target):
    monkeypatch.setattr(importlib.import_module("glmkit.cli.predict"), "ROWS_AT_ONCE", 50)
    data = mixed[["count", "x", "g"]].assign(code="007", x=mixed.x.mask(mixed.index == 70))
    getattr(data, f"to_{source}")(f"in.{source}", index=False)
    assert run(f"fit in.{source} 'count ~ x + g' -f poisson --save model.json").exit_code == 0
    assert (
        run(f"predict model.json in.{source} -o out.{target} --interval confidence").exit_code == 0
    )
    out = (
        pd.read_csv("out.csv", dtype={"code": str})
        if target == "csv"
        else pd.read_parquet("out.parquet")
    )
    assert list(out) == [*data, "prediction", "prediction_lower", "prediction_upper"]
    assert out.g.tolist() == data.g.tolist() and set(out.code) == {"007"}
    assert_allclose(
        out.iloc[:, -3:],
        gk.glm("count ~ x + g", data, "poisson").predict(data, interval="confidence"),
    )


def test_predict_reads_an_untidy_file(run, engel):
    Path("new.csv").write_text("Survey\n\nid;INCOME\n=1+1;500,5\n\n;\nb; 1.000,0\n")
    assert run("fit engel 'food ~ income' --no-crosscheck --save model.json").exit_code == 0
    out = pd.read_csv(io.StringIO(run("predict model.json new.csv").stdout))
    assert out.id.tolist() == ["'=1+1", "b"]
    assert_allclose(
        out.prediction, np.polyval(np.polyfit(engel.income, engel.food, 1), [500.5, 1000])
    )
