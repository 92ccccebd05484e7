import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import glmkit as gk

matplotlib.use("Agg")
settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def voters():
    return gk.datasets.load("election")


@pytest.fixture
def doctors():
    return gk.datasets.load("doctors")


@pytest.fixture
def engel():
    return gk.datasets.load("engel")


@pytest.fixture
def iris():
    return gk.datasets.load("iris")


@pytest.fixture
def mixed():
    """Numbers, factors and a response of every kind."""
    rng = np.random.default_rng(0)
    n = 240
    x, z, g = rng.normal(size=n), rng.uniform(1, 5, n), rng.choice(list("abc"), n)
    eta = 0.4 * x + 0.3 * (g == "b")
    shares = rng.gamma(8 * np.exp(np.column_stack([0 * eta, eta, -eta])))
    shares /= shares.sum(axis=1, keepdims=True)
    frame = pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": g,
            "h": rng.choice(["p", "q"], n),
            "k": rng.integers(1, 4, n),
            "id": np.arange(n) // 6,
            "count": rng.poisson(np.exp(1 + eta)),
            "spread": rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, n)),
            "amount": rng.gamma(4, np.exp(eta)),
            "yes": (rng.random(n) < 1 / (1 + np.exp(-eta))).astype(int),
            "label": np.array(list("uvw"))[
                (np.log(shares) + rng.gumbel(size=(n, 3))).argmax(axis=1)
            ],
            **dict(zip(["s1", "s2", "s3"], shares.T, strict=True)),
        }
    )
    kept = rng.random(n) > 1 / (1 + np.exp(3 - 0.8 * z))
    frame = frame.assign(
        zeros=kept * rng.poisson(np.exp(1.2 + eta)),
        sparse=kept * rng.poisson(np.exp(1.5 + eta) * rng.gamma(2, 0.5, n)),
        cost=rng.gamma(2 * rng.poisson(np.exp(0.3 + eta / 2)), np.exp(eta / 2)),
        spent=kept * frame.amount,
        grade=np.digitize(2 * eta + rng.logistic(size=n), [-1, 0, 1.5]),
    )
    site, rater = np.arange(n) % 12, rng.integers(8, size=n)
    eta = eta + np.linspace(-1, 1, 12)[site]
    slopes, strictness = 0.6 * np.cos(2 * site), np.linspace(-1, 1, 8)[rater]
    return frame.assign(
        site=site,
        rater=rater,
        height=8 + eta + slopes * x + np.sin(2 * z) + rng.normal(scale=0.7, size=n),
        passed=(eta + strictness + rng.logistic(size=n) > 0).astype(int),
        nests=kept * rng.poisson(np.exp(1.5 + eta) * rng.gamma(3, 1 / 3, n)),
        rating=np.digitize(2 * eta + rng.logistic(size=n), [-1, 0, 1.5]),
        region=np.arange(n) // 60,
        batch=np.arange(n) % 40,
        patchy=np.where(np.arange(n) % 7 == 3, np.nan, rng.normal(size=n)),
        answer=rng.choice(["no", "yes", None], n),
        make=rng.choice(list("jklmn"), n, p=[0.4, 0.3, 0.1, 0.1, 0.1]),
    )
