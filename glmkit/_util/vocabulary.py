"""What R, statsmodels, glmmTMB, glum and scikit-learn call the things that glmkit has, or lacks.

It imports nothing of the package, because the errors are worded with it.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

_LIBRARIES = {"statsmodels", "glum", "sklearn"}


class Entry(NamedTuple):
    """Other libraries' words for one thing, and the advice for someone who uses them."""

    words: str  # set apart by blanks; letter case and punctuation do not count
    needs: str | None  # the advice holds only where this is among the choices
    advice: str


def _lacking(words: str, what: str, instead: str = "", needs: str | None = None) -> Entry:
    return Entry(words, needs, f"glmkit has no {what}. {instead}".strip())


def _option(words: str, ours: str, detail: str = "") -> Entry:
    return Entry(words, ours, f"Use {ours}={detail}.")


def _value(words: str, ours: str, detail: str = "") -> Entry:
    return Entry(words, ours, f"Use {ours!r}{detail}.")


def _member(words: str, ours: str, detail: str = "") -> Entry:
    return Entry(words, ours, f"Use fit.{ours}{detail}.")


def _for_glm(words: str, advice: str) -> Entry:
    return Entry(words, "family", advice)


VOCABULARY: dict[str, tuple[Entry, ...]] = {
    "option": (
        _option("var_weights prior.weights", "weights"),
        Entry(
            "sample_weight sample_weights",
            "freq_weights",
            "Use freq_weights= for how many times each row counts, or weights= for precisions.",
        ),
        _option("fweights frequency_weights counts", "freq_weights"),
        _option("pweights probs survey_weights", "sampling_weights"),
        _option("cov_type vcov robust", "cov", '"HC3", or cluster= for clusters'),
        _option("cov_kwds groups clusters cluster_groups", "cluster", " for clustered errors"),
        _option("start_params start_values coef_init", "start"),
        _option("maxit maxiter n_iter iterations epochs", "max_iter"),
        _option("epsilon atol rtol tolerance gradient_tol step_size_tol", "tol"),
        _for_glm("control", "Use max_iter= and tol=."),
        _option("solver optimizer optim_method", "method"),
        _option("learning_rate lr eta0 step_size", "step", ' with method="gradient" or "sgd"'),
        _option("random_state rng", "seed"),
        _option("verbose trace disp", "progress"),
        _option("na.action na.rm dropna", "missing", '"drop" or "raise"'),
        _option("n_trials size", "trials"),
        _option("pos_label positive", "event"),
        _option("ref baseline base_level drop_first", "reference", "{column: level}"),
        _option("eval_env context", "env"),
        _option("distribution dist", "family"),
        _option("dispformula exog_precision", "dispersion"),
        _option("ziformula zi exog_infl", "zero_inflation"),
        _for_glm("fit_intercept intercept", "Use '- 1' in the formula to drop the intercept."),
        _for_glm("subset", "Select the rows of the data before the call."),
        _for_glm("contrasts", "Use C(x, Sum) and its like in the formula."),
        _for_glm("power var_power", "Use family=gk.Tweedie(power)."),
        _for_glm("theta init.theta", "Use family=gk.NegativeBinomial(theta)."),
        _for_glm("multi_class", 'Use family="multinomial".'),
        _for_glm(
            "alpha l1_ratio L1_wt C lambda P1 P2 standardize nfolds foldid penalty.factor",
            'Use penalty="lasso" or "ridge", or penalty=gk.ElasticNet(strength, l1_ratio).',
        ),
        _for_glm(
            "strength folds rule unpenalized",
            "It belongs to the penalty, as in penalty=gk.ElasticNet(strength, l1_ratio).",
        ),
        _lacking("class_weight", "class weights", needs="family"),
        _option("REML", "reml"),
        _for_glm(
            "re_formula vc_formula random_effects",
            "Write random effects in the formula, as in 'y ~ x + (1 + x | g)'.",
        ),
        _lacking("nAGQ", "quadrature", "It uses the Laplace approximation.", needs="family"),
        _lacking(
            "sp knots",
            "such option",
            "The marginal likelihood chooses each smoothness, and s() takes the number of knots.",
            needs="family",
        ),
        _option("re.form ReForm include_random", "random", "False for random effects of 0"),
        _option("type which linear", "scale", '"response" or "link"'),
        _option("se.fit return_std", "interval", '"confidence"'),
        _option("level conf.level", "alpha", "0.05 for 95% intervals"),
        _option("allow.new.levels handle_unknown", "unseen"),
        Entry("newdata exog X", "unseen", "Pass the rows as the first argument."),
        _option("delimiter delim separator", "sep"),
        _option("dec", "decimal"),
        _option("sheet_name", "sheet"),
        _option("fileEncoding", "encoding"),
        _option("usecols col_select", "columns"),
    ),
    "family": (
        _value("normal ols linear lm", "gaussian"),
        _value("logistic logit binary", "bernoulli", ", or 'binomial' with trials="),
        _value("probit", "bernoulli", ' with link="probit"'),
        _value("binom", "binomial"),
        _value("softmax mnlogit multinom categorical multiclass", "multinomial"),
        _value(
            "nbinom2 nb nb2 negbin nbinom negbinomial glm.nb NegativeBinomial", "negative_binomial"
        ),
        _lacking(
            "nbinom1 nb1",
            "negative binomial whose variance is linear in the mean",
            "'quasipoisson' has such a variance, but no likelihood.",
        ),
        _value("InverseGaussian invgauss inv_gauss wald", "inverse_gaussian"),
        _value("beta_family betareg betar BetaModel", "beta"),
        _value("tw compound_poisson", "tweedie"),
        _value("quasi_poisson", "quasipoisson"),
        _value("quasi_binomial fractional", "quasibinomial"),
        _value("polr cumulative OrderedModel ocat", "ordinal"),
        _value("lognormal", "gaussian", " with the logarithm of the response in the formula"),
        Entry("quantile median laplace", None, "Use gk.lad for a median regression."),
        _lacking("betabinomial", "beta-binomial family", "'quasibinomial' allows overdispersion."),
        _lacking("compois genpois", "such family of counts"),
    ),
    "link": (
        _value("logistic sigmoid log_odds", "logit"),
        _value("1/mu^2 InverseSquared", "inverse_squared"),
        _value("InversePower reciprocal 1/mu", "inverse"),
        _value("cauchy", "cauchit"),
        _value("linear id", "identity"),
        _value("ln", "log"),
        _value("square_root", "sqrt"),
        _value("complementary_log_log", "cloglog"),
        _lacking("loglog logc power nbinom NegativeBinomial", "such link", "Subclass gk.Link."),
        Entry("auto default", None, "Leave link= out for the family's own."),
    ),
    "cov": (
        _value("nonrobust const classical iid", "model"),
        _value("HC sandwich white", "HC0"),
        Entry("robust hetero", "HC3", "Use 'HC1' for Stata's robust errors, or 'HC3' for R's."),
        Entry("clustered CL CR1 CRV1", "cluster", "Use cluster= with the column of clusters."),
        _lacking("HAC NeweyWest NW hac-panel hac-groupsum", "errors robust to autocorrelation"),
        _lacking("HC4 HC4m HC5 CR0 CR2 CR3 CRV3", "such correction"),
        _lacking("bootstrap boot jackknife", "resampled errors"),
    ),
    "method": (
        _value(
            "newton newton-raphson newton-cg newton-cholesky ncg fisher scoring iwls glm.fit "
            "irls-ls irls-cd",
            "irls",
            ", which is Newton's method",
        ),
        _lacking(
            "bfgs lbfgs l-bfgs-b nm nelder-mead powell cg liblinear sag saga pinv qr",
            "such method",
            "The default, 'irls', finds the maximum of the likelihood.",
            needs="irls",
        ),
        _value("gd gradient_descent gradient_ascent batch", "gradient"),
        _value("stochastic minibatch", "sgd"),
        Entry("REML fREML ML", "irls", "Use reml=True or reml=False."),
        _lacking("GCV.Cp GACV.Cp", "such criterion", "It uses the marginal likelihood.", "irls"),
        Entry("brglmFit firth", "irls", "Use firth=True."),
    ),
    "kind of residual": (
        _value("raw ordinary", "response"),
        _value("dunn-smyth randomized rqr", "quantile"),
        Entry("standardized rstandard", None, "Use the column 'std_resid' of fit.influence()."),
        _lacking("anscombe partial studentized rstudent", "such residuals"),
    ),
    "scale": (
        _value("linear lp linear_predictor eta xb", "link"),
        _value("mean mu prob probs proba probability", "response"),
        Entry("class", None, "Use fit.predict_class(data)."),
    ),
    "interval": (
        _value("ci conf mean", "confidence"),
        _value("pi pred predict obs", "prediction"),
    ),
    "interval method": (
        _value("normal default asymptotic", "wald"),
        _value("likelihood lr uniroot", "profile"),
        _lacking("boot bootstrap", "bootstrap intervals"),
    ),
    "adjust": (
        _value("BH fdr_bh benjamini-hochberg", "fdr"),
        _value("bonf", "bonferroni"),
        _value("hsd TukeyHSD", "tukey"),
        _lacking("BY fdr_by sidak scheffe dunnett hochberg hommel mvt", "such adjustment"),
    ),
    "comparison": (
        _value("differenceavg diff dydx slope rd", "difference"),
        _value("ratioavg lnratioavg lnratio rr", "ratio"),
        _lacking("lnor lnoravg eyex eydx dyex lift", "such comparison"),
    ),
    "over": (
        _value("equal balanced", "grid"),
        _value("counterfactual asobserved data standardized", "rows"),
    ),
    "missing": (
        _value("na.omit na.exclude omit", "drop"),
        _value("na.fail fail error", "raise"),
    ),
    "unseen": (
        _value("raise", "error"),
        Entry("ignore", "nan", "Use 'nan' for no prediction, or 'reference' for that level's."),
    ),
    "type": (
        Entry("I", None, "Use 1."),
        Entry("II", None, "Use 2."),
        Entry("III", None, "Use 3."),
    ),
    "loss": (
        _value("mse squared_error mean_squared_error l2", "squared"),
        _value("mae absolute_error mean_absolute_error l1", "absolute"),
        _value("log_loss", "cross_entropy"),
        _value("zero_one_loss 0-1 misclassification", "zero_one"),
        _value("accuracy", "zero_one", ", which is 1 less the accuracy"),
    ),
    "attribute": (
        Entry("fit", None, "Use the model as it is: it is already fitted."),
        _member("coef coefs coefficients", "params"),
        _member("intercept", "params", '["Intercept"]'),
        _member("feature_names_in exog_names", "params", ".index"),
        _member("se std_errors stderr", "bse"),
        _member("zvalues t_values", "tvalues"),
        _member("p_values", "pvalues"),
        _member("vcov covariance_matrix", "cov_params", "()"),
        _member("confint", "conf_int", "()"),
        _member("summary2 tidy coef_table summary_frame", "table", "()"),
        _member("fitted fitted_values mu", "fittedvalues"),
        _member("predict_proba", "predict", "(data)"),
        _member("decision_function linear_predictor", "predict", '(data, scale="link")'),
        _member("get_prediction", "predict", '(data, interval="confidence")'),
        _member("resid resid_response", "residuals", '("response")'),
        _member("resid_pearson", "residuals", '("pearson")'),
        _member("resid_deviance resid_dev", "residuals", '("deviance")'),
        _member("resid_working", "residuals", '("working")'),
        _member("get_margeff margins avg_slopes avg_comparisons", "marginal_effects", "()"),
        _member("emtrends", "marginal_effects", "(by=factor)"),
        _member("emmeans emmean lsmeans marginal_means", "means", "(factor)"),
        _member("avg_predictions predictive_margins", "means", '(factor, over="rows")'),
        _member("ggpredict emmip partial_dependence plot_partial", "effect", "(factor)"),
        _member("fixef fe_params", "params"),
        _member("ranef blups", "random_effects", "()"),
        _member("VarCorr gam.vcomp", "random_table", "()"),
        _member("cov_re", "random_cov", "()"),
        _member("se.ranef condVar", "random_errors", "()"),
        _member("isSingular k.check gam.check", "check", "()"),
        _member("REMLcrit", "llf", " * -2"),
        _member("get_influence hatvalues get_hat_matrix_diag cooks_distance", "influence", "()"),
        _member("rsquared prsquared pseudo_rsquared r2", "pseudo_r2", "()"),
        _member("logLik loglike log_likelihood", "llf"),
        _member("AIC", "aic"),
        _member("BIC bic_llf", "bic"),
        _member("scale phi", "dispersion"),
        _member("df.residual", "df_resid"),
        _member("n_iter_ iter", "n_iter"),
        _member("fit_history", "history"),
        _member("t_test f_test linearHypothesis", "wald_test", "(hypothesis)"),
        _member("wald_test_terms", "anova", "()"),
        _member("t_test_pairwise pairs contrast glht", "contrasts", "(factor)"),
        _member("update set_params", "refit", "()"),
        _member("get_robustcov_results", "refit", '(cov="HC3")'),
        Entry("compare_lr_test lrtest llr_pvalue", "llf", "Use gk.compare(smaller, larger)."),
    ),
}


def _folded(word: str) -> str:
    return re.sub(r"[\s._-]", "", word).casefold()


def foreign_name(value: object) -> str:
    """Such as "Binomial from statsmodels", for another library's class or its instance."""
    kind = value if isinstance(value, type) else type(value)
    library = kind.__module__.partition(".")[0]
    return f"{kind.__name__} from {library}" if library in _LIBRARIES else ""


def advice(kind: str, value: object, choices: Collection[object] | None) -> str | None:
    """A blank and a sentence for another library's word or object; None for any other value.

    It is empty if the word is known, and so no typo, but stands for none of these `choices`.
    """
    if foreign_name(value):
        return _for_object(kind, value, choices or ())
    if not isinstance(value, str):
        return None
    word = _folded(value)
    entries = [e for e in VOCABULARY.get(kind, ()) if word in map(_folded, e.words.split())]
    for entry in entries:
        if entry.needs is None or choices is None or entry.needs in choices:
            return f" {entry.advice}"
    return "" if entries else None


def _for_object(kind: str, value: object, choices: Collection[object]) -> str:
    """Advice by the name of the class, with what the object holds that a name would lose."""
    name = _class_word(value)
    if kind == "family" and name == "Tweedie":
        text = " Use gk.Tweedie(power)."
    elif kind == "family" and name == "NegativeBinomial":
        text = " Use gk.NegativeBinomial(theta), where theta is 1/alpha, or leave theta out."
    else:
        ours = [choice for choice in choices if _folded(str(choice)) == _folded(name)]
        text = f" Use {ours[0]!r}." if ours else advice(kind, name, choices) or ""
    link = None if isinstance(value, type) else getattr(value, "link", None)
    if kind == "family" and foreign_name(link):
        text += f" Its link, {_class_word(link)}, is given apart, by name, in link=."
    return text


def _class_word(value: object) -> str:
    kind = value if isinstance(value, type) else type(value)
    # glum writes PoissonDistribution and LogLink.
    return kind.__name__.removesuffix("Distribution").removesuffix("Link")
