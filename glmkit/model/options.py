"""The options of a fit, checked once and passed around as one value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from glmkit.errors import GlmkitError, require_choice, require_positive, require_seed
from glmkit.families import as_family
from glmkit.families.base import ExponentialFamily
from glmkit.families.vector import VectorFamily
from glmkit.links import CLogLog, Link, Log, as_link
from glmkit.model.frame import Request
from glmkit.model.spec import ROLES
from glmkit.solvers.newton import Settings

COVARIANCES = ("model", "HC0", "HC1", "HC2", "HC3")
_MAX_ITER = {"irls": Settings.max_iter, "gradient": 5000, "sgd": 500}


@dataclass(frozen=True)
class Options:
    """As the user gave them; None means the default. See `glm` for their meaning."""

    family: Any = "gaussian"
    link: Any = None
    weights: Any = None
    freq_weights: Any = None
    offset: Any = None
    exposure: Any = None
    trials: Any = None
    event: Any = None
    reference: Mapping[str, Any] | None = None
    missing: str = "drop"
    cov: str | None = None
    cluster: Any = None
    firth: bool = False
    method: str = "irls"
    seed: int | None = None
    start: Any = None
    max_iter: int | None = None
    tol: float | None = None
    step: float | None = None
    batch_size: int | None = None
    env: Mapping[str, Any] | None = field(default=None, repr=False)
    progress: bool | None = None

    @classmethod
    def names(cls) -> list[str]:
        return [option.name for option in fields(cls)]

    def changed(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        pairs = (
            (option.name, getattr(self, option.name), option.default) for option in fields(self)
        )
        return {
            n: v
            for n, v, default in pairs
            if v is not default and not (isinstance(v, str) and v == default)
        }

    @property
    def covariance(self) -> str:
        if self.cov is not None:
            require_choice("cov", self.cov, (*COVARIANCES, "cluster"))
        if (self.cluster is None and self.cov == "cluster") or (
            self.cluster is not None and self.cov not in (None, "cluster")
        ):
            raise GlmkitError(
                "cluster= names the clusters and sets the covariance itself. Give it without cov=."
            )
        return "cluster" if self.cluster is not None else self.cov or "model"

    @property
    def request(self) -> Request:
        roles = {role: getattr(self, role) for role in ROLES if getattr(self, role) is not None}
        return Request(roles, self.event, self.reference, self.missing, self.env)

    @property
    def settings(self) -> Settings:
        require_choice("method", self.method, _MAX_ITER)
        for name, whole in (
            ("max_iter", True),
            ("batch_size", True),
            ("tol", False),
            ("step", False),
        ):
            if getattr(self, name) is not None:
                require_positive(name, getattr(self, name), whole=whole)
        require_seed(self.seed)
        if (self.step is not None and self.method == "irls") or (
            self.batch_size is not None and self.method != "sgd"
        ):
            raise GlmkitError('step= is for method="gradient" or "sgd", and batch_size= for "sgd".')
        max_iter, tol = self.max_iter or _MAX_ITER[self.method], self.tol or Settings.tol
        return Settings(self.method, max_iter, tol, self.step, self.batch_size, self.seed or 0)

    def resolve(self) -> tuple[ExponentialFamily, Link]:
        """The family and link, once it is sure that the other options suit them."""
        family = as_family(self.family)
        link = family.default_link if self.link is None else as_link(self.link)
        family._check_link(link)
        require_choice("firth", self.firth, (False, True))
        if self.trials is not None and not (family._takes_trials and family._outcome == "binary"):
            raise GlmkitError(
                f'trials= needs family="binomial" or "quasibinomial", not {family._title}.'
            )
        if isinstance(family, VectorFamily) and (
            self.offset is not None or self.exposure is not None
        ):
            raise GlmkitError(
                f"The {family._title} family has no single linear predictor to offset."
            )
        if self.exposure is not None and not isinstance(link, Log | CLogLog):
            raise GlmkitError(
                "exposure= multiplies a rate, which needs the log or cloglog link, not "
                f'{link.name}. Pass link="log", or use offset=.'
            )
        if self.firth and (not family._allows_firth or self.method != "irls"):
            raise GlmkitError(
                'firth=True is for Bernoulli, binomial and Poisson models, with method="irls".'
            )
        return family, link
