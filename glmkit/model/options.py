"""The options of a fit, checked once and passed around as one value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from glmkit.errors import GlmkitError, quote, require_choice, require_positive, require_seed
from glmkit.families import as_family
from glmkit.families.support import ResponseKind
from glmkit.likelihoods import likelihood_of, with_zeros
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.likelihoods.zeros import ZERO
from glmkit.links import CLogLog, Log, as_link
from glmkit.model.penalty import ElasticNet, as_penalty
from glmkit.model.roles import ROLES, cluster_roles
from glmkit.model.spec import ModelSpec
from glmkit.solvers.stopping import Control

COVARIANCES = ("model", "HC0", "HC1", "HC2", "HC3")
#: The options that hold a formula, and the part that each describes.
FORMULAS = {"dispersion": DISPERSION, "zero_inflation": ZERO, "hurdle": ZERO}
_MAX_ITER = {"irls": Control.max_iter, "gradient": 5000, "sgd": 500}


@dataclass(frozen=True)
class Options:
    """As the user gave them; None means the default. See `glm` for their meaning."""

    family: Any = "gaussian"
    link: Any = None
    dispersion: str | None = None
    zero_inflation: str | None = None
    hurdle: str | None = None
    weights: Any = None
    freq_weights: Any = None
    offset: Any = None
    exposure: Any = None
    trials: Any = None
    event: Any = None
    reference: Mapping[str, Any] | str | None = None
    missing: str = "drop"
    cov: str | None = None
    cluster: Any = None
    sampling_weights: Any = None
    strata: Any = None
    firth: bool = False
    penalty: Any = None
    reml: bool | None = None
    method: str = "irls"
    seed: int | None = None
    start: Any = None
    max_iter: int | None = None
    tol: float | None = None
    step: float | None = None
    batch_size: int | None = None
    shuffle: bool | None = None
    env: Mapping[str, Any] | None = field(default=None, repr=False)
    progress: bool | None = None

    def __post_init__(self) -> None:
        require_choice("missing", self.missing, ("drop", "raise"))
        require_choice("firth", self.firth, (False, True))
        require_choice("reml", self.reml, (None, False, True))
        require_choice("method", self.method, _MAX_ITER)
        require_seed(self.seed)
        is_largest = isinstance(self.reference, str) and self.reference == "largest"
        if not (is_largest or isinstance(self.reference, Mapping | None)):
            raise GlmkitError(
                "reference must be a mapping, such as {'column': 'level'}, or \"largest\"."
            )
        if not isinstance(self.env, Mapping | None):
            raise GlmkitError("env must be a mapping, such as {'name': function}.")
        require_choice("shuffle", self.shuffle, (None, False, True))
        if self.shuffle and self.method != "sgd":
            raise GlmkitError('shuffle=True is for method="sgd". The others use all rows at once.')
        for name in ("max_iter", "batch_size", "tol", "step"):
            if (value := getattr(self, name)) is not None:
                require_positive(name, value, whole=name in ("max_iter", "batch_size"))
        if (self.step and self.method == "irls") or (self.batch_size and self.method != "sgd"):
            raise GlmkitError('step= is for method="gradient" or "sgd", and batch_size= for "sgd".')
        if self.elastic_net is not None:
            self._check_penalty()
        if self.is_survey:
            self._check_survey()
        if self.cov is not None:
            require_choice("cov", self.cov, (*COVARIANCES, "cluster"))
            if (self.cluster is None) == (self.cov == "cluster"):
                raise GlmkitError(
                    "cluster= names the clusters and sets the covariance itself. Give it without "
                    "cov=."
                )

    def _check_survey(self) -> None:
        name = "strata" if self.sampling_weights is None else "sampling_weights"
        is_multiway = self.cluster is not None and len(cluster_roles(self.cluster)) > 1
        clashes = {
            "cov=": (self.cov is not None, "the survey's design sets the covariance"),
            "freq_weights=": (self.freq_weights is not None, "a survey has a row for each unit"),
            "firth=": (self.firth, "a weighted sample has no likelihood to penalise"),
            "More than one cluster=": (is_multiway, "only the first stage of sampling counts"),
        }
        for option, (is_given, why) in clashes.items():
            if is_given:
                raise GlmkitError(f"{option} does not go with {name}=, since {why}. Leave it out.")

    def _check_penalty(self) -> None:
        clashes = {
            "cov": (self.cov is not None, "a penalised fit has no standard errors"),
            "firth": (self.firth, "Firth's method is a penalty of its own"),
            "method": (self.method != "irls", "a penalised fit is by IRLS"),
            "start": (self.start is not None, "each strength starts from the one before it"),
        }
        for name, (is_given, why) in clashes.items():
            if is_given:
                raise GlmkitError(f"{name}= does not go with penalty=, since {why}. Leave one out.")

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.__dataclass_fields__)

    def owned(self) -> "Options":
        """With copies of whatever the user could edit after the fit."""
        values = {name: getattr(self, name) for name in (*ROLES, "start", "reference", "env")}
        copies = {name: value.copy() for name, value in values.items() if hasattr(value, "copy")}
        return replace(self, **copies) if copies else self

    def changed(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        changed = {}
        for option in fields(self):
            value = getattr(self, option.name)
            if value is not option.default and not (
                isinstance(value, str) and value == option.default
            ):
                changed[option.name] = value
        return changed

    @property
    def is_survey(self) -> bool:
        return self.sampling_weights is not None or self.strata is not None

    @property
    def covariance(self) -> str:
        if self.is_survey:
            return "survey"
        return "cluster" if self.cluster is not None else self.cov or "model"

    @property
    def roles(self) -> dict[str, Any]:
        roles = {role: getattr(self, role) for role in ROLES if getattr(self, role) is not None}
        if self.cluster is not None:
            roles |= cluster_roles(self.cluster)
        if (penalty := self.elastic_net) is not None and isinstance(penalty.folds, str):
            roles["folds"] = penalty.folds
        return roles

    @property
    def elastic_net(self) -> ElasticNet | None:
        return as_penalty(self.penalty)

    @property
    def formulas(self) -> dict[str, str]:
        """The right side of each part but the main one."""
        sides = {}
        for name, part in FORMULAS.items():
            if (text := getattr(self, name)) is None:
                continue
            if not isinstance(text, str) or not text.strip().startswith("~"):
                raise GlmkitError(
                    f'{name} takes a formula with no response, such as "~ z" or "~ 1", not '
                    f"{quote(text)}."
                )
            sides[part] = text.strip()
        return sides

    @property
    def zeros(self) -> str | None:
        """The option that gives the zeros a part of their own, if any."""
        if self.zero_inflation is not None and self.hurdle is not None:
            raise GlmkitError(
                "zero_inflation= adds zeros to those of the counts, and hurdle= accounts for them "
                "all. Give one or the other."
            )
        return next((n for n in ("zero_inflation", "hurdle") if getattr(self, n) is not None), None)

    @property
    def control(self) -> Control:
        max_iter = self.max_iter or _MAX_ITER[self.method]
        tol = self.tol or Control.tol
        seed = None if self.shuffle is False else self.seed or 0
        return Control(self.method, max_iter, tol, self.step, self.batch_size, seed)

    def is_restricted(self, spec: ModelSpec, likelihood: Likelihood) -> bool:
        """Whether the main coefficients are integrated out of the likelihood, which is REML."""
        asked = likelihood.is_linear if self.reml is None else self.reml
        return bool(spec.design.curves or (spec.groupings and asked))

    def likelihood(self) -> Likelihood:
        """What the family, link and formulas make, once it is sure that the rest suits it."""
        family = as_family(self.family)
        link = family.default_link if self.link is None else as_link(self.link)
        if self.zeros is None:
            likelihood = likelihood_of(family, link, self.dispersion is not None)
        else:
            likelihood = with_zeros(self.zeros, family, link, self.dispersion is not None)
        kind = family.response_kind
        if self.trials is not None and (kind.is_vector or not family.takes_trials):
            raise GlmkitError(
                f'trials= needs family="binomial" or "quasibinomial", not {family.title}.'
            )
        if self.exposure is not None and kind.is_vector:
            raise GlmkitError(f"The {family.title} family has no rate for exposure= to multiply.")
        if self.exposure is not None and not isinstance(link, Log | CLogLog):
            raise GlmkitError(
                "exposure= multiplies a rate, which needs the log or cloglog link, not "
                f'{link.name}. Pass link="log", or use offset=.'
            )
        if self.firth and not (allows_firth(likelihood) and self.method == "irls"):
            raise GlmkitError(
                'firth=True is for Bernoulli, binomial and Poisson models, with method="irls".'
            )
        return likelihood if self.penalty is None else likelihood.symmetric()


def allows_firth(likelihood: Likelihood) -> bool:
    """Whether it is a GLM of events with nothing else to estimate."""
    family = likelihood.family
    counts_events = family.response_kind in (ResponseKind.BINARY, ResponseKind.COUNT)
    is_plain = len(likelihood.predictors) == 1 and family.shape_name is None
    return counts_events and is_plain and family.has_density
