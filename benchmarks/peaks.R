# The log-likelihood that each R package reaches on each sample: Rscript peaks.R MODEL IN.csv OUT.csv
args <- commandArgs(TRUE)
suppressMessages({ library(pscl); library(glmmTMB); library(ordinal) })
tmb <- function(family, zi = ~z) function(d) glmmTMB(y ~ x + g, d, family, ziformula = zi, se = FALSE)
peers <- switch(args[1],
  "zero_inflation-poisson" = list(function(d) zeroinfl(y ~ x + g | z, d), tmb(poisson)),
  "zero_inflation-negative_binomial" = list(function(d) zeroinfl(y ~ x + g | z, d, dist = "negbin"), tmb(nbinom2)),
  "hurdle-poisson" = list(function(d) hurdle(y ~ x + g | z, d), tmb(truncated_poisson)),
  "hurdle-negative_binomial" = list(function(d) hurdle(y ~ x + g | z, d, dist = "negbin"), tmb(truncated_nbinom2)),
  "hurdle-gamma" = list(tmb(ziGamma("log"))),
  "hurdle-beta" = list(tmb(beta_family())),
  ordinal = list(function(d) clm(factor(y) ~ x + g, data = d, link = d$link[1])),
  tweedie = list(tmb(tweedie(), ~0)))
reached <- function(peer, d) tryCatch({
  fit <- suppressWarnings(peer(d))
  if (inherits(fit, "glmmTMB")) -fit$fit$objective else as.numeric(logLik(fit))
}, error = function(e) NA)
samples <- read.csv(args[2])
found <- lapply(split(samples, samples$seed), function(d) c(seed = d$seed[1], peer = sapply(peers, reached, d)))
write.csv(do.call(rbind, found), args[3], row.names = FALSE)
