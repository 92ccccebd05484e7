import inspect
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.genmod import families as sm

import glmkit as gk
from glmkit._util.vocabulary import VOCABULARY
from glmkit.errors import attribute_hint, nearest

DATA = gk.datasets.load("election")[:120]
FORMULA = "vote ~ age + party"
FIT = gk.glm(FORMULA, DATA, "bernoulli")
LAD = gk.lad("age ~ conservatism", DATA)


def glm(**options):
    return gk.glm(FORMULA, DATA, **{"family": "bernoulli"} | options)


# Each kind of word, and the public calls that take it.
CALLS = {
    "penalty": [lambda word: glm(penalty=word)],
    "option": [
        lambda word: glm(**{word: None}),
        lambda word: FIT.predict(DATA, **{word: None}),
        lambda word: gk.lad("age ~ conservatism", DATA, **{word: None}),
        lambda word: gk.read("absent.csv", **{word: None}),
    ],
    "family": [lambda word: glm(family=word)],
    "link": [lambda word: glm(link=word)],
    "cov": [lambda word: glm(cov=word)],
    "method": [lambda word: glm(method=word)],
    "missing": [lambda word: glm(missing=word)],
    "kind of residual": [FIT.residuals],
    "scale": [lambda word: FIT.predict(scale=word)],
    "interval": [lambda word: FIT.predict(interval=word)],
    "unseen": [lambda word: FIT.predict(unseen=word)],
    "interval method": [lambda word: FIT.conf_int(method=word)],
    "adjust": [lambda word: FIT.contrasts("party", adjust=word)],
    "comparison": [lambda word: FIT.marginal_effects("age", comparison=word)],
    "over": [lambda word: FIT.means("party", over=word)],
    "type": [FIT.anova],
    "loss": [FIT.loss],
}


def refusal(call, word):
    """The message if the word itself is unknown. Other complaints mean that it was understood."""
    try:
        call(word)
    except gk.GlmkitError as error:
        if str(error).startswith("Unknown") and " None." not in str(error):
            return str(error).partition(" The choices are")[0]
    return ""


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"var_weights": "age"}, "Use weights=."),
        ({"cov_type": "HC3"}, "Use cov="),
        ({"learning_rate": 0.1}, "Use step="),
        ({"maxit": 5}, "Use max_iter=."),
        ({"cov": "HAC"}, "glmkit has no errors robust to autocorrelation."),
        ({"cov": "HC4"}, "glmkit has no such correction."),
        ({"cov": "hc3"}, "Did you mean 'HC3'?"),
        ({"family": "nbinom2"}, "Use 'negative_binomial'."),
        ({"family": "nbinom1"}, "glmkit has no negative binomial whose variance is linear"),
        ({"family": "logistic"}, "Use 'bernoulli'"),
        ({"family": "softmax"}, "Use 'multinomial'."),
        ({"method": "newton"}, "Use 'irls'"),
        ({"link": "loglog"}, "glmkit has no such link."),
        ({"link": "1/mu^2"}, "Use 'inverse_squared'."),
        ({"family": sm.Binomial()}, "Binomial from statsmodels. Use 'binomial'."),
        ({"family": sm.InverseGaussian}, "Use 'inverse_gaussian'."),
        ({"family": sm.Binomial(sm.links.Probit())}, "Its link, Probit, is given apart"),
        ({"family": sm.NegativeBinomial(alpha=2)}, "theta is 1/alpha"),
        ({"link": sm.links.CLogLog()}, "Use 'cloglog'."),
        ({"link": sm.links.InversePower()}, "Use 'inverse'."),
    ],
)
def test_another_librarys_word_is_translated_and_not_guessed_at(options, words):
    with pytest.raises(gk.GlmkitError, match=re.escape(words)):
        glm(**options)


def test_an_option_is_offered_only_where_it_is_taken():
    with pytest.raises(gk.GlmkitError, match=r"^Unknown option 'var_weights'\.$"):
        gk.lad("age ~ conservatism", DATA, var_weights="age")
    with pytest.raises(gk.GlmkitError, match="Use scale="):
        FIT.predict(type="link")


def assert_names_are_real(hint):
    for name in re.findall(r"\bgk\.(\w+)", hint):
        assert name in gk.__all__, hint
    for name in re.findall(r"\bfit\.(\w+)", hint):
        assert hasattr(FIT, name), hint


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("kind", [kind for kind in VOCABULARY if kind != "attribute"])
def test_a_hint_names_only_what_the_call_takes(kind):
    hinted = 0
    for entry in VOCABULARY[kind]:
        word = entry.words.split()[0]
        for call in CALLS[kind]:
            hint = refusal(call, word).partition("'. ")[2]
            hinted += bool(hint)
            assert "Did you mean" not in hint
            assert_names_are_real(hint)
            options = call if kind == "option" else CALLS["option"][0]
            for name in re.findall(r"(\w+)=", hint):
                assert not refusal(options, name), hint
            for name, value in re.findall(r'(\w+)="(\w+)"', hint):
                assert not refusal(CALLS[name][0], value), hint
            for value in re.findall(r"(?<!\w)'(\w+)'", hint):
                assert not refusal(call, value) or value in FIT.influence(), hint
    assert hinted >= len(VOCABULARY[kind]) * 0.8


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("entry", VOCABULARY["attribute"], ids=lambda e: e.words.split()[0])
def test_the_hint_for_an_attribute_runs(entry):
    scope = {"gk": gk, "fit": FIT, "data": DATA, "kind": "zero_one", "factor": "party"}
    scope |= {"hypothesis": "age = 0", "smaller": FIT.refit(". ~ age"), "larger": FIT}
    (hint,) = {attribute_hint(word) for word in entry.words.split()}
    if "fit.random_" in hint:
        scope["fit"] = gk.glm("age ~ (1 | education)", DATA)
    assert hint.startswith(" Use ") and hint.endswith(".")
    for code in re.findall(r"^ Use ((?:fit|gk)\..*)\.$", hint):
        result = eval(code, scope)
        assert result is not None and not inspect.ismethod(result)


def test_attribute_hints():
    assert attribute_hint("resid_pearson") == ' Use fit.residuals("pearson").'
    assert attribute_hint("coef_") == " Use fit.params."
    assert attribute_hint("get_margeff") == " Use fit.marginal_effects()."
    assert "already fitted" in attribute_hint("fit")
    assert attribute_hint("_fit") == attribute_hint("banana") == ""
    assert attribute_hint("get_margeff", dir(LAD)) == ""
    assert attribute_hint("vcov", dir(LAD)) == " Use fit.cov_params()."


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("rcs", "cos"),
        ("sin", "min"),
        ("HAC", "HC3"),
        ("x2", "x1"),
        ("dose10", "dose1"),
        ("male", "female"),
        ("nbinom2", "binomial"),
        ("var_weights", "freq_weights"),
        ("z", "x"),
    ],
)
def test_another_word_is_not_taken_for_a_typo(typed, meant):
    assert nearest(typed, [meant]) == ""


@given(st.text("abcdefgh_", min_size=4, max_size=20), st.data())
def test_one_slip_of_the_keys_is_recognised(word, data):
    at = data.draw(st.integers(0, len(word) - 2))
    head, first, second, tail = word[:at], word[at], word[at + 1], word[at + 2 :]
    for middle in (second, f"{first}z{second}", f"z{second}", second + first):
        assert nearest((head + middle + tail).upper(), ["xyxy", word]) == f" Did you mean {word!r}?"


def test_the_closest_name_wins():
    assert nearest("Weights", ["weight", "weights"]) == " Did you mean 'weights'?"
    assert nearest("bernouili", ["bernoulli"]) == nearest("bernuoli", ["bernoulli"]) != ""
