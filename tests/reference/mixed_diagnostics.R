# Writes mixed_diagnostics.json, which tests/inference/test_mixed_diagnostics.py reads.
# Run from the repository's root, with car, jsonlite, lme4 and mgcv.
suppressMessages({library(lme4); library(mgcv)})
set.seed(1)
n <- 120
d <- data.frame(x = round(rnorm(n), 2), t = round(runif(n), 3), g = rep(1:12, each = 10),
                h = sample(6, n, TRUE), w = sample(3, n, TRUE))
d$z <- round(d$x + rnorm(n), 2)
shared <- rnorm(12)[d$g] + rnorm(6)[d$h]
d$y <- round(d$x + shared + rnorm(12)[d$g] * d$x + sin(6 * d$t) + rnorm(n) / 2, 2)
d$count <- rpois(n, exp(1 + d$x / 3 + shared / 2 + sin(6 * d$t)))
first <- 1:12

crossed <- lmer(y ~ x + z + (x | g) + (1 | h), d, weights = w,
                control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10)))
smooth <- function(formula, family) {
  fit <- gam(formula, family, d, method = "REML", control = list(newton = list(conv.tol = 1e-10)))
  list(leverage = unname(influence(fit)[first]), cooks = unname(cooks.distance(fit)[first]))
}
d$level <- factor(d$g)
jsonlite::write_json(list(
  data = d[names(d) != "level"],
  crossed = list(leverage = unname(hatvalues(crossed)[first]), vif = unname(car::vif(crossed))),
  gaussian = smooth(y ~ x + s(t, bs = "cr"), gaussian),
  poisson = smooth(count ~ x + s(t, bs = "cr"), poisson),
  both = smooth(count ~ x + s(t, bs = "cr") + s(level, bs = "re"), poisson)
), "tests/reference/mixed_diagnostics.json", digits = 9, dataframe = "columns")
