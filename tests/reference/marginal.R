# Writes marginal.json, the data and the values that tests/solvers/test_marginal.py expects.
# Run from the repository's root, with glmmTMB, jsonlite, lme4, mgcv, nlme and ordinal.
suppressMessages({library(glmmTMB); library(lme4); library(mgcv)})
set.seed(1)
n <- 120
d <- data.frame(g = factor(rep(1:12, each = 10)), h = factor(rep(1:6, 20)), x = round(rnorm(n), 2),
                u = round(runif(n), 2), w = rep(1:3, 40), a = factor(rep(c("p", "q"), 60)))
eta <- with(d, 0.5 + x / 2 + rnorm(12)[g] * 0.8 + rnorm(12)[g] * x / 2 + rnorm(6)[h] / 2)
d$y <- round(eta + sin(2 * pi * d$u) + rnorm(n) / 2, 2)
d$count <- rnbinom(n, 3, mu = exp(eta + sin(2 * pi * d$u) / 2))
d$yes <- rbinom(n, 1, plogis(eta))
d$amount <- signif(rgamma(n, 4, 4 / exp(eta)), 3)
d$grade <- findInterval(eta + rlogis(n), c(-0.5, 1))

linear <- function(formula, ...) {
  control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10))
  fit <- do.call(lmer, list(formula, d, control = control, ...))
  list(params = fixef(fit), bse = sqrt(diag(vcov(fit))), llf = c(logLik(fit)), cov = c(VarCorr(fit)$g))
}
tmb <- function(formula, family, ...) {
  fit <- glmmTMB(formula, d, family, ...)
  list(params = fixef(fit)$cond, bse = sqrt(diag(vcov(fit)$cond)), llf = c(logLik(fit)),
       cov = c(VarCorr(fit)$cond$g))
}
# A linear model's errors take the variances as known, as nlme's do. glmmTMB's do not.
unequal <- tmb(y ~ x + (1 | g), gaussian, dispformula = ~u)
unequal$bse <- sqrt(diag(vcov(nlme::lme(y ~ x, d, ~ 1 | g, weights = nlme::varExp(form = ~u), method = "ML"))))
smooth <- function(formula, family = gaussian) {
  fit <- gam(formula, family, d, method = "REML", control = list(newton = list(conv.tol = 1e-10)))
  list(fitted = fitted(fit)[1:8], edf = sum(fit$edf))
}
basis <- function(bs) signif(smoothCon(s(u, bs = bs, k = 6), d, absorb.cons = TRUE)[[1]]$X[1:20, ], 12)
ordered <- ordinal::clmm(factor(grade) ~ x + (1 | g), data = d)
jsonlite::write_json(list(
  data = as.list(d),
  groups = list(
    reml = linear(y ~ x + (x | g) + (1 | h)), ml = linear(y ~ x + (x | g), REML = FALSE),
    weighted = linear(y ~ x + (1 | g/a), weights = d$w),
    probit = tmb(yes ~ x + (1 | g), binomial("probit")), poisson = tmb(count ~ x + (x | g), poisson),
    negative_binomial = tmb(count ~ x + (1 | g) + (1 | h), nbinom2),
    gamma = tmb(amount ~ x + (1 | g), Gamma("log")),
    zero_inflation = tmb(count ~ x + (1 | g), poisson, ziformula = ~1),
    dispersion = unequal),
  ordinal = c(logLik(ordered)),
  smooths = list(
    cubic = smooth(y ~ x + s(u, bs = "cr")), cyclic = smooth(count ~ s(u, bs = "cc", k = 6), poisson),
    by = smooth(y ~ a + s(u, bs = "cr", k = 6, by = a)),
    grouped = smooth(y ~ x + s(u, bs = "cr") + s(g, bs = "re")),
    quasi = smooth(count ~ x + s(u, bs = "cr"), quasipoisson)),
  basis = list(cr = basis("cr"), cc = basis("cc"))
), "tests/reference/marginal.json", digits = 12, auto_unbox = TRUE)
