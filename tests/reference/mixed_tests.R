# Writes mixed_tests.csv and mixed_tests.json, for tests/inference/test_mixed_tests.py.
# Run from the repository's root, with glmmTMB, jsonlite, lmerTest and mgcv.
suppressMessages({library(lmerTest); library(glmmTMB); library(mgcv)})
set.seed(4)
g <- rep(1:14, sample(6:14, 14, TRUE)); n <- length(g)
d <- data.frame(g, h = sample(6, n, TRUE), arm = letters[1 + g %% 3], f = sample(c("u", "v"), n, TRUE),
                x = round(rnorm(n), 2), z = round(runif(n), 3), w = round(runif(n), 3))
a <- rnorm(14); b <- 0.3 * a + 0.6 * rnorm(14)
d$y <- with(d, round(0.5 * x + 0.6 * (arm == "b") + a[g] + b[g] * x + 0.4 * rnorm(6)[h] + rnorm(n), 2))
d$count <- with(d, rpois(n, exp(0.5 + 0.3 * x + 0.5 * a[g] + 0.5 * sin(6 * z))))
d$wavy <- with(d, round(0.2 * x + 0.6 * sin(6 * z) + 0.3 * (f == "v") + rnorm(n), 2))
d$flat <- round(d$wavy - 0.7 * ave(d$wavy, g), 2)
write.csv(d, "tests/reference/mixed_tests.csv", row.names = FALSE, quote = FALSE)
d$f <- factor(d$f); d$arm <- factor(d$arm)

tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
mixed <- function(formula, ...) eval(bquote(lmer(.(formula), d, control = tight, ..(list(...))), splice = TRUE))
plain <- function(table) unname(as.matrix(table))
ratio <- function(small, large) 2 * c(logLik(large) - logLik(small))
ml <- function(side) mixed(as.formula(paste("y ~", side, "+ (x | g)")), REML = FALSE)
slopes <- mixed(y ~ arm + x + f + (x | g)); crossed <- mixed(y ~ arm + x + (x | g) + (1 | h))
single <- mixed(y ~ x + (1 | g)); line <- lm(y ~ x, d)
sums <- list(arm = "contr.sum", f = "contr.sum")
coded <- model.matrix(~ arm * f, d, contrasts.arg = sums)
without <- function(term) lmer(d$y ~ 0 + coded[, attr(coded, "assign") != term] + (1 | g), d, REML = FALSE)
counts <- glmmTMB(count ~ x + f + (1 | g), d, poisson)
profiled <- function(fit, ...) plain(confint(profile(fit, devtol = 1e-6, delta = 0.1, ...)))

# lme4 profiles only by maximum likelihood, so REML's profile is taken from its definition.
restricted <- function(between, within) {
  V <- between^2 * outer(g, g, "==") + diag(within^2, n); X <- cbind(1, d$x); P <- solve(V)
  r <- d$y - X %*% solve(t(X) %*% P %*% X, t(X) %*% P %*% d$y)
  c(determinant(V)$modulus + determinant(t(X) %*% P %*% X)$modulus + t(r) %*% P %*% r)
}
best <- as.data.frame(VarCorr(single))$sdcor
limits <- function(f, at) sapply(list(c(at / 5, at), c(at, 5 * at)), function(range) uniroot(function(held)
  optimize(function(other) f(held, other), c(0.1, 5), tol = 1e-8)$objective -
    restricted(best[1], best[2]) - qchisq(0.95, 1), range, tol = 1e-8)$root)

# The upper limit of the correlation once 100 is added to x, from the deviance of the unmoved fit.
deviance_at <- lmer(y ~ x + (x | g), d, REML = FALSE, devFunOnly = TRUE)
held <- function(correlation) optim(log(c(30, 0.3)), function(logs) {
  root <- rbind(c(1, 100), c(0, 1)) %*% (exp(logs) * rbind(c(1, 0), c(correlation, sqrt(1 - correlation^2))))
  deviance_at(t(chol(tcrossprod(root)))[-3])
}, control = list(reltol = 1e-14, maxit = 5000))$value
far <- uniroot(function(at) held(at) - deviance(ml("x")) - qchisq(0.95, 1), c(-0.9998, -0.5), tol = 1e-10)$root

additive <- function(formula, ...) gam(formula, data = d, method = "REML", ...,
                                       control = list(newton = list(conv.tol = 1e-10)))
tests <- function(fit) list(terms = plain(anova(fit)$pTerms.table), curves = plain(summary(fit)$s.table))
wavy <- additive(wavy ~ x + arm + s(z, bs = "cr"))
straight <- additive(wavy ~ x + arm + z)

jsonlite::write_json(list(
  coefficients = plain(coef(summary(crossed))),
  errors = sqrt(t(apply(attr(ranef(crossed, condVar = TRUE)$g, "postVar"), 3, diag))),
  icc = with(as.data.frame(VarCorr(mixed(y ~ x + (1 | g) + (1 | h)))), (vcov / sum(vcov))[1:2]),
  f_tests = plain(anova(slopes, type = 2)[, 3:6]),
  ratios = sapply(c("x + f", "arm + f", "arm + x"), function(side) ratio(ml(side), ml("arm + x + f"))),
  aics = sapply(c("x + f", "arm + f", "arm + x"), function(side) AIC(ml(side))),
  sequential = c(ratio(ml("1"), ml("arm")), ratio(ml("arm"), ml("arm + x"))),
  type_three = list(f = t(sapply(1:3, function(term) plain(contest(mixed(y ~ arm * f + (1 | g), contrasts = sums),
                      diag(6)[attr(coded, "assign") == term, , drop = FALSE])[, 3:6]))),
                    ratios = sapply(1:3, function(term) ratio(without(term), without(9)))),
  joint = plain(contest(slopes, rbind(c(0, 1, 0, 0, 0), c(0, 0, 0, 1, -1)))[, 3:6]),
  ranova = plain(ranova(crossed)[-1, c("Df", "LRT")]),
  alone = list(reml = ranova(single)$LRT[2], ml = ratio(line, refitML(single)), aic = c(AIC(line), AIC(refitML(single)))),
  added_slope = ratio(single, mixed(y ~ x + (x | g))),
  correlation = ratio(mixed(y ~ x + (x || g)), mixed(y ~ x + (x | g))),
  counts = list(ratios = c(drop1(counts, test = "Chisq")$LRT[-1], ratio(glm(count ~ x + f, poisson, d), counts)),
                profile = profiled(glmer(count ~ f + x + (1 | g), d, poisson,
                                         control = glmerControl(tolPwrss = 1e-12)))),
  profile = list(far = far, slopes = profiled(ml("x")), flat = profiled(mixed(flat ~ x + (1 | g), REML = FALSE), which = 1:2),
                 reml = rbind(limits(restricted, best[1]), limits(function(a, b) restricted(b, a), best[2]))),
  smooths = list(gaussian = tests(wavy), poisson = tests(additive(count ~ x + s(z, bs = "cr"), family = poisson)),
                 by = tests(additive(wavy ~ f + s(z, bs = "cr", by = f) + s(w, bs = "cr", k = 5))),
                 bend = c(deviance(straight) - deviance(wavy), sum(wavy$edf1) - sum(straight$edf1)))
), "tests/reference/mixed_tests.json", digits = 9, auto_unbox = TRUE)
