"""Small real data sets that ship with glmkit. datasets/README.md gives their sources and terms."""

from pathlib import Path

import pandas as pd

from glmkit.errors import require_choice

__all__ = ["catalog", "load"]

ABOUT = {
    "beetles": "Flour beetles killed by carbon disulphide, by dose (binomial)",
    "doctors": "Coronary deaths of British doctors, by age and smoking (Poisson rates)",
    "election": "Voters in the 1996 US election (logistic, softmax)",
    "engel": "Income and food spending of Belgian households, 1857 (Gamma, beta, median)",
    "grunfeld": "Investment by 11 US firms, 1935 to 1954 (absorbed factors, clusters)",
    "iris": "Flowers of three species (softmax, perceptron, separator)",
    "smokers": "Deaths among US smokers who quit and who did not (logistic, missing values)",
    "spending": "Shares of US output by use, 1959 to 2009 (Dirichlet)",
    "stackloss": "Ammonia lost from a nitric acid plant (Gaussian, median)",
    "strikes": "Lengths of US manufacturing strikes (exponential, inverse Gaussian)",
    "travel": "How travellers went between Sydney and Melbourne (softmax)",
    "visits": "Doctor visits in the RAND Health Insurance Experiment (negative binomial, Tweedie)",
}
_LEVELS = {
    ("election", "party"): ["Democrat", "Independent", "Republican"],
    ("election", "education"): [
        "High school or less",
        "Some college",
        "College degree",
        "Graduate degree",
    ],
    ("smokers", "income"): ["low", "middle", "high"],
    ("travel", "mode"): ["car", "air", "train", "bus"],
    ("visits", "health"): ["excellent", "good", "fair", "poor"],
}


def load(name: str) -> pd.DataFrame:
    """A bundled data set, by its name in `catalog()`.

    Examples
    --------
    >>> load("beetles").columns.tolist()
    ['log_dose', 'exposed', 'killed']
    """
    require_choice("data set", name, ABOUT)
    package = Path(__file__).parent
    # A wheel carries the files inside the package; a checkout has them beside it.
    folder = package / "bundled" if (package / "bundled").is_dir() else package.parent / "datasets"
    levels = {
        column: pd.CategoricalDtype(order) for (of, column), order in _LEVELS.items() if of == name
    }
    return pd.read_csv(folder / f"{name}.csv", dtype=levels)


def catalog() -> pd.DataFrame:
    """The bundled data sets: their rows, columns and subjects."""
    frames = {name: load(name) for name in ABOUT}
    rows = [(len(frame), ", ".join(frame.columns), ABOUT[name]) for name, frame in frames.items()]
    return pd.DataFrame(rows, list(frames), ["rows", "columns", "about"])
