# -2 times the marginal log-likelihood that R reaches: Rscript mixed_peaks.R MODEL IN.csv OUT.csv
args <- commandArgs(TRUE)
lmm <- function(reml) function(f, d) {
  control <- lme4::lmerControl(check.nobs.vs.nRE = "ignore", calc.derivs = FALSE)
  -2 * c(logLik(lme4::lmer(f, d, REML = reml, weights = w, control = control)))
}
tmb <- function(family, ...) function(f, d) {
  if (args[1] == "binomial") f[[2]] <- quote(cbind(y, trials - y))
  link <- if (is.na(d$link[1])) list() else list(link = d$link[1])
  2 * glmmTMB::glmmTMB(f, d, do.call(family, link), weights = w, se = FALSE, ...)$fit$objective
}
ordered <- function(f, d) {
  d$y <- factor(d$y)
  -2 * c(logLik(do.call(ordinal::clmm, list(f, data = d, link = d$link[1], Hess = FALSE))))
}
# Less the log determinant of the unpenalised columns, on whose units the criterion depends.
smooth <- function(family) function(f, d) {
  link <- if (is.na(d$link[1])) list() else list(link = d$link[1])
  fit <- mgcv::gam(f, do.call(family, link), d, weights = w, method = "REML")
  design <- model.matrix(fit)
  penalty <- matrix(0, ncol(design), ncol(design))
  for (s in fit$smooth) penalty[s$first.para:s$last.para, s$first.para:s$last.para] <- s$S[[1]]
  rank <- sum(sapply(fit$smooth, `[[`, "rank"))
  free <- design %*% eigen(penalty, TRUE)$vectors[, -seq_len(rank), drop = FALSE]
  2 * unname(fit$gcv.ubre) - 2 * sum(log(abs(diag(qr.R(qr(free))))))
}
peer <- switch(args[1],
  reml = lmm(TRUE), ml = lmm(FALSE), bernoulli = , binomial = tmb(binomial), poisson = tmb(poisson),
  negative_binomial = tmb(glmmTMB::nbinom2), gamma = tmb(Gamma), beta = tmb(glmmTMB::beta_family),
  tweedie = tmb(glmmTMB::tweedie), zero_inflation = tmb(poisson, ziformula = ~z),
  hurdle = tmb(glmmTMB::truncated_nbinom2, ziformula = ~z), dispersion = tmb(gaussian, dispformula = ~z),
  ordinal = ordered, "smooth-gaussian" = smooth(gaussian), "smooth-poisson" = smooth(poisson),
  "smooth-bernoulli" = smooth(binomial), "smooth-gamma" = smooth(Gamma),
  "smooth-quasipoisson" = smooth(quasipoisson))
reached <- function(d) tryCatch({
  d[c("g", "h", "a")] <- lapply(d[c("g", "h", "a")], factor)
  suppressMessages(suppressWarnings(peer(as.formula(d$formula[1]), d)))
}, error = function(e) NA)
samples <- read.csv(args[2])
found <- sapply(split(samples, samples$seed), reached)
write.csv(data.frame(seed = names(found), criterion = found), args[3], row.names = FALSE)
