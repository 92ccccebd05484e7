"""Absorbed factors: investment by US firms, within firms and years, with clustered errors."""

from pathlib import Path

import glmkit as gk

fit = gk.glm(
    "log(invest) ~ log(value) + log(capital) | firm + year",
    gk.datasets.load("grunfeld"),
    cluster="firm",
)
fit.report(
    Path(__file__).with_suffix(".html"),
    title="Investment by 11 US firms, 1935 to 1954",
    labels={
        "invest": "investment",
        "value": "Market value",
        "capital": "Capital stock",
        "firm": "Firm",
        "year": "Year",
    },
)
