import sys
from functools import partial

import pytest
import tqdm

from glmkit._util import progress


@pytest.fixture(autouse=True)
def every_update_is_drawn(monkeypatch):
    draw = partial(tqdm.tqdm, mininterval=0)
    monkeypatch.setattr(tqdm, "tqdm", lambda **options: draw(**options | {"delay": 0}))


def test_counting_shows_k_of_n_beside_the_steps(capsys):
    seen = []
    for item in progress.counting("Profiling", "abc", True):
        progress.step(f"at {item}")
        seen.append(item)
    shown = capsys.readouterr().err
    assert seen == ["a", "b", "c"]
    assert all(f"Profiling, {k} of 3" in shown for k in (1, 2, 3))
    assert any("2 of 3" in line and "at b" in line for line in shown.split("\r"))


def test_counting_shares_the_line_of_the_work_around_it(capsys):
    with progress.showing("Report", True):
        list(progress.counting("Profiling", range(2)))
        progress.step("plots")
    lines = capsys.readouterr().err.split("\r")
    assert any(line.startswith("Report: Profiling, 2 of 2") for line in lines)
    assert next(line for line in lines if "plots" in line).startswith("Report [")


def test_counting_shows_only_on_a_terminal_and_unless_declined(capsys, monkeypatch):
    assert list(progress.counting("Rows", [1, 2])) == [1, 2]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert list(progress.counting("Rows", [1, 2], False)) == [1, 2]
    with progress.showing("Fitting", False):
        list(progress.counting("Rows", [1, 2]))
    assert not capsys.readouterr().err
    list(progress.counting("Rows", [1, 2]))
    assert "Rows, 2 of 2" in capsys.readouterr().err


def test_an_interrupted_loop_lets_go_of_the_line(capsys):
    with pytest.raises(KeyboardInterrupt):
        for _ in progress.counting("Rows", range(5), True):
            raise KeyboardInterrupt
    capsys.readouterr()
    progress.step("later")
    assert not capsys.readouterr().err
