# Writes effects.json: seeded rows, and what tests/inference/test_effects_against_r.py expects of them.
# Run from the repository's root, with emmeans, glmmTMB, jsonlite, lmerTest, mgcv, nnet, ordinal,
# pscl and sandwich.
suppressMessages({library(emmeans); library(lmerTest); library(glmmTMB); library(mgcv)})
emm_options(lmer.df = "satterthwaite", msg.interaction = FALSE)
set.seed(1)
n <- 160
site <- sample(12, n, TRUE, prob = 4:15)
d <- data.frame(site, arm = c("a", "b", "c")[site %% 3 + 1], h = sample(c("p", "q"), n, TRUE),
                flag = rbinom(n, 1, 0.3), x = round(rnorm(n), 2), t = round(runif(n, 1, 3), 2))
eta <- 0.4 * d$x + 0.5 * (d$arm == "b") + 0.3 * d$flag - 0.3 * (d$h == "q")
own <- rnorm(12, sd = 0.7)[site]
d$y <- round(eta + own + rnorm(12, sd = 0.6)[site] * d$x + rnorm(n), 2)
d$wavy <- round(eta + sin(2 * d$x) + rnorm(n, sd = 0.5), 2)
d$count <- rpois(n, d$t * exp(eta + own))
d$zeros <- rpois(n, exp(1 + eta)) * rbinom(n, 1, plogis(0.8 - d$flag))
d$yes <- rbinom(n, 1, plogis(eta))
d$grade <- findInterval(2 * eta + rlogis(n), c(-0.5, 1))

shown <- function(grid, ...) {
  s <- summary(grid, infer = TRUE, ...)
  limits <- attr(s, "clNames")
  list(estimate = s[[attr(s, "estName")]], std_error = s$SE, df = pmin(s$df, 1e9),
       lower = s[[limits[1]]], upper = s[[limits[2]]], p_value = s$p.value)
}
exact <- glm.control(1e-13)
slopes <- lmer(y ~ arm * h + x + (x | site), d, control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10)))
counts <- glmmTMB(count ~ arm + h + x + (1 | site), d, poisson)
smooth <- gam(wavy ~ arm + h + s(x, bs = "cr"), data = d, method = "REML")
logit <- glm(yes ~ arm * flag + h + x, binomial, d, control = exact)
rate <- glm(count ~ arm * h + x + offset(log(t)), poisson, d, control = exact)
inflated <- pscl::zeroinfl(zeros ~ arm + h + x | flag, d, reltol = 1e-14)
classes <- transform(d, grade = factor(grade))
softmax <- nnet::multinom(grade ~ arm + h + x, classes, trace = FALSE, reltol = 1e-14)
ordered <- ordinal::clm(grade ~ arm + h + x, data = classes)
along <- list(x = c(0, -1, 1.5))

jsonlite::write_json(list(
  data = d,
  slopes_means = shown(emmeans(slopes, ~ arm | h)),
  slopes_tukey = shown(contrast(emmeans(slopes, ~arm), "revpairwise")),
  slopes_bonferroni = shown(contrast(emmeans(slopes, ~ arm | h), "revpairwise"), adjust = "bonferroni"),
  slopes_trend = shown(emtrends(slopes, ~1, "x")),
  slopes_curve = shown(emmeans(slopes, ~x, at = c(along, arm = "a", h = "p"))),
  slopes_against = shown(contrast(emmeans(slopes, ~x, at = along), "trt.vs.ctrl"), adjust = "none"),
  counts_means = shown(emmeans(counts, ~arm), type = "response"),
  smooth_means = shown(emmeans(smooth, ~arm)),
  smooth_against = shown(contrast(emmeans(smooth, ~x, at = along), "trt.vs.ctrl"), adjust = "none"),
  logit_means = shown(emmeans(logit, ~arm), type = "response"),
  logit_flag = shown(emmeans(logit, ~ flag | arm), type = "response"),
  logit_robust = shown(emmeans(logit, ~arm, vcov. = sandwich::vcovHC(logit, "HC0")), type = "response"),
  logit_rows = shown(emmeans(ref_grid(logit, counterfactuals = "arm"), ~arm)),
  rate_means = shown(emmeans(rate, ~arm), type = "response"),
  inflated_means = shown(emmeans(inflated, ~arm)),
  softmax_means = shown(emmeans(softmax, ~ grade | arm, mode = "prob")),
  ordered_means = shown(emmeans(ordered, ~ grade | arm, mode = "prob"))
), "tests/reference/effects.json", digits = 10, dataframe = "columns")
