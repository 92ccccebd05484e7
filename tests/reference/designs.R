# Writes designs.json: multiway clusters, surveys and absorbed factors, for tests/inference/test_designs.py.
# Run from the repository's root, with jsonlite, sandwich, survey and fixest.
set.seed(4)
rows <- 144
d <- data.frame(
  region = rep(c("north", "south", "east", "west"), each = 36), village = rep(1:3, 48),
  firm = sample(24, rows, TRUE), year = sample(9, rows, TRUE), trade = sample(12, rows, TRUE),
  x = round(rnorm(rows), 2), w = round(runif(rows, 200, 3000))
)
d$x <- d$x + round(rnorm(24)[d$firm] + rnorm(9)[d$year], 2)
shock <- rnorm(24)[d$firm] / 2 + rnorm(9)[d$year] / 2
d$y <- round(d$x / 2 + shock + rnorm(rows), 2)
d$yes <- as.integer(d$y > 0)
d$count <- rpois(rows, exp(1 + d$x / 4 + shock))
# A whole village has no answer, and yet was drawn.
d$z <- ifelse(d$region == "north" & d$village == 1, NA, round(rnorm(rows), 2))

tabled <- function(fit, df) list(table = unname(coef(summary(fit))[, c(1, 2, 4), drop = FALSE]), df = df)
surveyed <- function(formula, family, ...) {
  fit <- survey::svyglm(formula, survey::svydesign(..., data = d, nest = TRUE), family = family, epsilon = 1e-14)
  tabled(fit, fit$df.residual)
}
clustered <- function(fit, by) unname(sqrt(diag(sandwich::vcovCL(fit, by, type = "HC1"))))
absorbed <- function(formula, by) unname(fixest::se(fixest::feols(formula, d, cluster = by, ssc = fixest::ssc(cluster.df = "conventional"))))
jsonlite::write_json(
  list(
    data = d,
    surveys = list(
      full = surveyed(yes ~ x, quasibinomial, ids = ~village, strata = ~region, weights = ~w),
      empty_cluster = surveyed(y ~ x + z, gaussian, ids = ~village, strata = ~region, weights = ~w),
      strata = surveyed(count ~ x + z, quasipoisson, ids = ~1, strata = ~region, weights = ~w),
      clusters = surveyed(y ~ x, gaussian, ids = ~firm, weights = ~w),
      weights = surveyed(yes ~ x, quasibinomial, ids = ~1, weights = ~w)
    ),
    two_way = clustered(glm(count ~ x, poisson, d, epsilon = 1e-14), ~ firm + year),
    three_way = clustered(lm(y ~ x, d), ~ firm + year + trade),
    nested = absorbed(y ~ x | firm + year, ~firm),
    not_nested = absorbed(y ~ x | year, ~firm),
    both_nested = absorbed(y ~ x | firm + trade, ~ firm + trade)
  ),
  "tests/reference/designs.json", digits = NA, auto_unbox = TRUE, dataframe = "columns", na = "null"
)
