"""How well inference holds with random effects and smooths: `mixed_coverage.py [STUDY ...]`."""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import glmkit as gk

TRIALS, SLOPE, DEVIATION, LEVEL = 1000, 0.5, 0.7, 0.05
DRAWS = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "bernoulli": lambda rng, eta: (rng.random(len(eta)) < expit(eta)).astype(int),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta))),
    "gamma": lambda rng, eta: rng.gamma(4, np.exp(eta) / 4),
}


def rows(rng, family, groups, between=SLOPE, deviation=DEVIATION):
    """Groups of 5 to 15 rows. Every other group is treated, and x varies within them."""
    g = np.repeat(np.arange(groups), rng.integers(5, 16, groups))
    x, treated = rng.normal(size=len(g)), g % 2
    average = SLOPE * x + between * treated
    eta = average + deviation * rng.normal(size=groups)[g]
    columns = {"g": g, "x": x, "treated": treated, "average": average, "eta": eta}
    return pd.DataFrame({**columns, "y": DRAWS[family](rng, eta)})


def fit(data, family, formula="y ~ x + treated + (1 | g)"):
    return gk.glm(formula, data, family, link="log" if family == "gamma" else None)


def covers(limits, truth):
    return np.mean((limits["lower"] <= truth) & (truth <= limits["upper"]))


def fixed(rng, family, groups):
    limits = fit(rows(rng, family, groups), family).conf_int()
    return {
        "between": covers(limits.loc["treated"], SLOPE),
        "within": covers(limits.loc["x"], SLOPE),
    }


def deviation(rng, family, groups, size):
    """An estimate of 0 has no Wald interval, which counts as a miss."""
    found = fit(rows(rng, family, groups, deviation=size), family)
    return {ci: covers(found.random_table(ci=ci).iloc[0], size) for ci in ("wald", "profile")}


def predicted(rng, family, groups):
    """The fit lacks the first row of each group, and all the rows of ten more groups."""
    data = rows(rng, family, groups + 10)
    is_first, is_known = ~data.g.duplicated(), data.g < groups
    found = fit(data[is_known & ~is_first], family)
    own, new = data[is_first & is_known], data[is_first & ~is_known]
    return {
        "own mean": covers(found.predict(own, "link", "confidence"), own.eta),
        "new mean": covers(found.predict(new, "link", "confidence"), new.eta),
        "at zero": covers(found.predict(new, "link", "confidence", random=False), new.average),
        "own row": covers(found.predict(own, interval="prediction"), own.y),
        "new row": covers(found.predict(new, interval="prediction"), new.y),
        "no group": covers(found.predict(new, interval="prediction", random=False), new.y),
    }


def term(rng, family, groups):
    """False alarms for a treatment that does nothing."""
    tests = fit(rows(rng, family, groups, between=0.0), family).anova().loc["treated"]
    return (tests.filter(like="p_value") < LEVEL).to_dict()


def variance(rng, family, groups):
    """False alarms for groups that do not differ."""
    data = rows(rng, family, groups, between=0.0, deviation=0.0)
    both = gk.compare(fit(data, family, "y ~ x"), fit(data, family, "y ~ x + (1 | g)"))
    return {"boundary test": both.statistics.p_value.iloc[1] < LEVEL}


def curve(rng, family, groups):
    """False alarms for a curve in noise, and for a bend in a straight line."""
    data = rows(rng, family, groups, between=0.0, deviation=0.0)
    data["z"] = rng.random(len(data))
    line, bent, more = (fit(data, family, f"y ~ {side}") for side in ("x", "s(x)", "x + s(z)"))
    return {
        "Wood's test": more.anova().p_value["s(z)"] < LEVEL,
        "x against s(x)": gk.compare(line, bent).statistics.p_value.iloc[1] < LEVEL,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    sized = [(family, 12 if family == "gaussian" else 40) for family in DRAWS]
    studies = [
        (fixed, sized, TRIALS),
        (deviation, [("gaussian", 6, 0.7)], TRIALS // 2),
        (deviation, [("gaussian", 12, 0.25), ("gaussian", 40, 0.7)], TRIALS // 5),
        (predicted, [sized[0], sized[2]], TRIALS // 5),
        (term, sized[:1], TRIALS // 5),
        (variance, sized[:1], TRIALS // 5),
        (curve, [("gaussian", 20)], TRIALS // 5),
    ]
    for study, cases, trials in studies:
        for case in cases if study.__name__ in (sys.argv[1:] or [study.__name__]) else ():
            rng = np.random.default_rng(0)
            shares = pd.DataFrame([study(rng, *case) for _ in range(trials)]).mean()
            shown = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
            print(f"{study.__name__:<10} {case!s:<26} {shown} of {trials}", flush=True)
