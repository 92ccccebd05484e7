"""Softmax regression: how travellers went between Sydney and Melbourne."""

from pathlib import Path

import glmkit as gk

fit = gk.glm(
    "mode ~ income + party_size + drive_hours", gk.datasets.load("travel"), family="multinomial"
)
fit.report(
    Path(__file__).with_suffix(".html"),
    title="Car, air, train or bus?",
    labels={
        "income": "Income ($1,000s)",
        "party_size": "Party size",
        "drive_hours": "Hours by car",
    },
)
