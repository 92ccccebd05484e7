# Writes r.json, the values that tests/inference/test_against_r.py expects.
# Run from the repository's root, with MASS, car, emmeans, jsonlite, sandwich and statmod.
suppressMessages({library(MASS); library(car); library(emmeans); library(sandwich); library(splines)})
read <- function(name) read.csv(file.path("datasets", paste0(name, ".csv")), stringsAsFactors = TRUE)
tight <- glm.control(epsilon = 1e-14, maxit = 200)
voters <- read("election"); engel <- read("engel"); doctors <- read("doctors")
beetles <- read("beetles"); visits <- read("visits"); stack <- read("stackloss")
engel$size <- factor(rep(c("a", "b", "c"), length.out = nrow(engel)))
stack$w <- rep(1:3, 7)

describe <- function(fit, test) {
  estimated <- test == "F"
  sequential <- anova(fit, test = if (estimated) "F" else "LRT")[-1, ]
  dropped <- drop1(fit, test = "LRT")[-1, ]
  list(
    params = unname(coef(fit)), bse = unname(sqrt(diag(vcov(fit)))), deviance = deviance(fit),
    type1 = if (estimated) sequential$F else sequential$Deviance,
    type2 = head(Anova(fit, test.statistic = test)[[if (estimated) "F value" else "LR Chisq"]],
                 length(attr(terms(fit), "term.labels"))),
    type3 = head(Anova(fit, type = 3, test.statistic = test)[[if (estimated) "F values" else "LR Chisq"]],
                 length(attr(terms(fit), "term.labels"))),
    drop1 = dropped[[if (estimated) "scaled dev." else "LRT"]] / if (estimated) dropped$Df else 1,
    robust = sapply(c("HC0", "HC1", "HC2", "HC3"), function(type) unname(sqrt(diag(vcovHC(fit, type)))), simplify = FALSE),
    clustered = unname(sqrt(diag(vcovCL(fit, cluster = seq_len(nrow(fit$model)) %% 4, type = "HC1")))),
    residuals = sapply(c("deviance", "pearson", "response", "working"), function(type) unname(head(residuals(fit, type))), simplify = FALSE),
    leverage = unname(head(hatvalues(fit))), cooks_distance = unname(head(cooks.distance(fit))),
    std_resid = unname(head(rstandard(fit))), names = names(coef(fit))
  )
}
logistic <- glm(vote ~ party * age + tv_news, binomial, voters, control = tight)
gamma <- glm(food ~ size * log(income), Gamma("log"), engel, control = tight)
rates <- glm(deaths ~ age + smoker + offset(log(person_years)), poisson, doctors, control = tight)
probit <- glm(cbind(killed, exposed - killed) ~ log_dose, binomial("probit"), beetles, control = tight)
counts <- glm.nb(visits ~ coinsurance + diseases, visits, control = glm.control(epsilon = 1e-12, maxit = 200))
linear <- lm(loss ~ air_flow + water_temp + acid, stack, weights = w)
pairs_by <- function(adjust) summary(pairs(emmeans(rates, "age"), reverse = TRUE), adjust = adjust)
new <- data.frame(income = c(200, 700, 1500, 6000))
bases <- c("ns(income, 4)", "ns(income, knots = c(600, 900))", "bs(income, df = 5)",
           "bs(income, df = 4, degree = 2)", "poly(income, 3)", "scale(income)",
           "ns(pmax(income, 800), df = 4)")
ends <- function(fit) unname(suppressMessages(confint(profile(fit, del = 0.05, maxsteps = 80))))
jsonlite::write_json(list(
  version = R.version.string,
  logistic = describe(logistic, "LR"), gamma = describe(gamma, "F"),
  rates = describe(rates, "LR"), probit = describe(probit, "LR"),
  profile = list(rates = ends(rates), probit = ends(probit)),
  gvif = unname(suppressMessages(vif(logistic))[, 1]),
  robust_wald = Anova(logistic, test.statistic = "Wald", vcov. = vcovHC(logistic, "HC1"))$Chisq,
  contrasts = sapply(c("none", "holm", "tukey", "fdr", "bonferroni"), function(adjust) {
    found <- pairs_by(adjust)
    list(estimate = sort(found$estimate), p = found$p.value[order(found$estimate)])
  }, simplify = FALSE),
  averaged = sort(summary(pairs(emmeans(logistic, "party"), reverse = TRUE))$SE),
  negative_binomial = list(params = unname(coef(counts)), bse = unname(sqrt(diag(vcov(counts)))), theta = counts$theta, aic = AIC(counts)),
  prediction = unname(predict(linear, head(stack, 3), interval = "prediction", weights = 1:3)),
  bases = sapply(bases, function(term) {
    fit <- suppressWarnings(lm(reformulate(term, "food"), engel))
    list(params = unname(coef(fit)), predictions = unname(suppressWarnings(predict(fit, new))))
  }, simplify = FALSE)
), "tests/reference/r.json", digits = 12, auto_unbox = TRUE)
