"""Logistic regression: who voted for Dole in 1996, judged on a held-out quarter of the voters."""

from pathlib import Path

import glmkit as gk

voters = gk.datasets.load("election")
held_out = voters.sample(frac=0.25, random_state=1)
fit = gk.glm(
    "vote ~ party + conservatism + education + ns(age, 3)",
    voters.drop(held_out.index),
    family="bernoulli",
    event="Dole",
)
fit.report(
    Path(__file__).with_suffix(".html"),
    title="Who voted for Dole in 1996?",
    labels={
        "party": "Party",
        "conservatism": "Conservatism (1 to 7)",
        "education": "Education",
        "age": "Age",
        "ns(age, 3)": "Age (spline)",
    },
    test=held_out,
)
