"""What a reader must know of a fit: its kind, the evidence, and a remedy."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from glmkit.errors import (
    AliasingWarning,
    ConvergenceWarning,
    DataWarning,
    GlmkitWarning,
    SeparationWarning,
    warn,
)

Severity: TypeAlias = Literal["serious", "warning", "note"]

PERFECT_FIT = "essentially perfect fit"
_WARNINGS: dict[str, type[GlmkitWarning] | None] = {
    "no convergence": ConvergenceWarning,
    "optimum on the edge": ConvergenceWarning,
    "separation": SeparationWarning,
    "aliasing": AliasingWarning,
    "kind of weights": DataWarning,
    "levels left out": None,  # it changes no coefficient, and the tables say it
    "effects counted from above": None,  # it errs on the side of caution, and the tables say it
    "too few clusters": None,  # common, and often unavoidable: the tables say it
    PERFECT_FIT: None,  # exact data is fitted on purpose, for its estimates: the tables say it
}


class Finding(NamedTuple):
    kind: str
    severity: Severity
    evidence: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.evidence} {self.remedy}"


def announce(findings: Iterable[Finding]) -> None:
    """Warn of each, once."""
    for finding in findings:
        if (category := _WARNINGS.get(finding.kind, GlmkitWarning)) is not None:
            warn(str(finding), category)
