"""Writes version_1_designs.json, which tests/formula/test_legacy.py reads.

It must run under the release that wrote format version 1, so the file is never regenerated.
"""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import glmkit as gk

DAYS = "c(20240100, 20240110, 20240120, 20240130, 20240170)"
FORMULAS = [
    "y ~ x + C(k) + ns(x, knots=c(1.5, 2)) + I(k %% 2) + I(k %in% 1:2)",
    "y ~ I(10 * yr %/% 10) + I(2 * k %% 3) + I(x * k %in% c(1, 2))",
    "y ~ I(k - 3 %in% -1:2) + I(k %in% 2^0:2) + I(k %in% 1:2 + 1) + x %in% C(k)",
    "I(y * 7 %% 2) ~ scale(10 * yr %/% 10) + offset(x * k %% 2) + poly(x / k %% 4, 2)",
    "y ~ I(x - mean(3 * yr %% 7)) + I(k + 1 %in% c(2, 3) & x > 2)",
    f"y ~ cut(day, {DAYS}, labels=c('a', 'b', 'c', 'd'))",
    "y ~ cut(day, c(0, 20240110, 20240120, Inf))",
    "y ~ cut(day, c(20240100, 20240110, 20240120, Inf))",
    "y ~ cut(k, c(1, 2, 9), c(10, 20), FALSE) + cut(x, quantile(x, 0:2 / 2), include.lowest=TRUE)",
    "y ~ C(k, c(c(1, 0), c(0, 2), c(-1, -1))) + cr(x, df=3, constraints=[[1, 2, 3, 4]])",
    "y ~ floor(log(10^k, 10)) + log(x, base=2)",
]


def main() -> None:
    rng = np.random.default_rng(0)
    data = {
        "y": rng.normal(size=15).round(2).tolist(),
        "x": rng.uniform(1, 3, 15).round(2).tolist(),
        "k": [1, 2, 3] * 5,
        "yr": rng.integers(1950, 2020, 15).tolist(),
        "day": list(range(20240102, 20240162, 4)),
    }
    frame = pd.DataFrame(data)
    cases = []
    for formula in FORMULAS:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            fit = gk.glm(formula, frame)
            fit.save(Path(folder) / "model.json")
            model = json.loads((Path(folder) / "model.json").read_text())["model"]
            case = {
                "design": model["design"],
                "names": model["coefficients"]["names"],
                "coefficients": model["coefficients"]["values"],
                "predictions": fit.predict(frame).tolist(),
                "response": (fit.predict(frame) + fit.residuals("response")).tolist(),
            }
        cases.append(json.dumps(case))
    text = f'{{"data": {json.dumps(data)}, "cases": [\n' + ",\n".join(cases) + "\n]}\n"
    Path(__file__).with_suffix(".json").write_text(text)


if __name__ == "__main__":
    main()
