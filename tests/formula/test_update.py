import pytest

import glmkit as gk
from glmkit.formula.update import updated


@pytest.mark.parametrize(
    ("sides", "change", "expected"),
    [
        (("y", "a + x + (1 | g)"), ". ~ . - x + s(x)", "y ~ a + (1 | g) + s(x)"),
        (("y", "a + (1 | g)"), "~ . - (1 | g)", "y ~ a"),
        (("y", "x"), ". ~ . - x", "y ~ 1"),
        (("y", "x"), ". ~ . - x - 1", "y ~ - 1"),
        (("y - w", "a + I(x - 1)"), ". ~ . - a", "y - w ~ I(x - 1)"),
        (("y", "a + x", "firm + year"), ". ~ . - a", "y ~ x | firm + year"),
        (("y", "a + b"), ". ~ . - a + a", "y ~ b + a"),
        # Cancelling a would bring it back through a*b, and cancelling 1 would restore it.
        (("y", "a"), ". ~ . + a*b - a", "y ~ a + a*b - a"),
        (("y", "1"), ". ~ . + x - 1", "y ~ 1 + x - 1"),
    ],
)
def test_a_term_that_is_taken_away_leaves_the_formula(sides, change, expected):
    assert updated(sides, change) == expected


def test_a_mistake_in_a_change_is_explained():
    fit = gk.glm("food ~ income", gk.datasets.load("engel"))
    with pytest.raises(gk.FormulaError):
        fit.refit(". ~ . -")
    with pytest.raises(gk.FormulaError, match="has a response"):
        fit.refit(". - income")
