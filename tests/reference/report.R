# Writes report.json. Run it from the repository's root: Rscript tests/reference/report.R
suppressMessages({library(jsonlite); library(lme4); library(mgcv)})
voters <- read.csv("datasets/election.csv")

explained <- function(formula, weighted = FALSE) {
  weights <- if (weighted) voters$income_band else rep(1, nrow(voters))
  found <- summary(do.call(lm, list(as.formula(formula), voters, weights = weights)))
  list(formula = formula, weighted = weighted, values = c(found$r.squared, found$adj.r.squared))
}
r_squared <- list(
  explained("tv_news ~ age + party"),
  explained("tv_news ~ age + party", TRUE),
  explained("tv_news ~ 0 + age"),
  explained("tv_news ~ 0 + party + age", TRUE),
  explained("tv_news ~ age + offset(conservatism / 4)", TRUE),
  explained("tv_news ~ 0 + age + I(2 * age) + offset(conservatism / 4)"),
  explained("tv_news ~ 1")
)

mixed <- lmer(age ~ tv_news + (1 | income_band), voters)
effects <- as.data.frame(ranef(mixed))
additive <- gam(income_band ~ s(age, bs = "cr"), data = voters, method = "REML")
ends <- predict(additive, data.frame(age = range(voters$age)), type = "terms", se.fit = TRUE)
varying <- gam(income_band ~ s(age, bs = "cr", by = conservatism), data = voters, method = "REML")
slopes <- predict(varying, data.frame(age = range(voters$age), conservatism = 1), type = "terms")

write_json(list(
  r_squared = r_squared,
  mixed = list(
    criterion = REMLcrit(mixed), deviations = as.data.frame(VarCorr(mixed))$sdcor,
    levels = as.character(effects$grp), effects = effects$condval, errors = effects$condsd
  ),
  additive = list(
    edf = sum(additive$edf) - 1, F = summary(additive)$s.table[1, "F"],
    criterion = unname(2 * additive$gcv.ubre), adjusted = summary(additive)$r.sq,
    ends = c(ends$fit), errors = c(ends$se.fit), slopes = c(slopes)
  )
), "tests/reference/report.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
