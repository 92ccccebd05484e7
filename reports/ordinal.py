"""Ordinal regression: where voters place themselves, from liberal to conservative."""

from pathlib import Path

import glmkit as gk

fit = gk.glm("conservatism ~ party + age", gk.datasets.load("election"), family="ordinal")
fit.report(Path(__file__).with_suffix(".html"), title="Who calls themselves conservative?")
