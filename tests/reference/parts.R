# Writes parts.json, the values that tests/likelihoods/test_parts_against_r.py expects.
# Run from the repository's root, with betareg, glmmTMB, jsonlite, MASS, ordinal, pscl and sandwich.
suppressMessages({library(betareg); library(glmmTMB); library(ordinal); library(pscl); library(sandwich)})
read <- function(name) read.csv(file.path("datasets", paste0(name, ".csv")), stringsAsFactors = TRUE)
visits <- head(read("visits"), 1200); voters <- read("election"); engel <- read("engel")
visits$w <- rep(1:3, 400); visits$cost <- visits$visits * (1 + (1:1200 %% 7) / 3)
engel$share <- engel$food / engel$income; engel$some <- engel$share * (1:235 %% 5 > 0)
engel$income <- engel$income / 1000
voters$place <- factor(voters$conservatism)
first <- 1:5

tmb <- function(formula, data, family, ...) {
  fit <- glmmTMB(formula, data, family, ...)
  for (i in 1:3) fit$fit$par <- fit$fit$par - solve(optimHess(fit$fit$par, fit$obj$fn, fit$obj$gr), c(fit$obj$gr(fit$fit$par)))
  par <- fit$fit$par
  hessian <- numDeriv::jacobian(fit$obj$gr, par)
  list(params = split(unname(par), names(par)), bse = split(sqrt(diag(solve(hessian))), names(par)),
       llf = -c(fit$obj$fn(par)), df = attr(logLik(fit), "df"), mean = predict(fit, type = "response")[first])
}
counts <- function(fit) list(
  params = list(beta = unname(coef(fit, "count")), betazi = unname(coef(fit, "zero"))), llf = c(logLik(fit)),
  mean = unname(predict(fit)[first]), count = unname(predict(fit, type = "count")[first]),
  pearson = unname(residuals(fit, "pearson")[first]), robust = unname(sqrt(diag(sandwich(fit)))))
ordered <- function(link) {
  fit <- clm(place ~ party + age, data = voters, link = link, control = list(gradTol = 1e-10))
  chances <- predict(fit, voters[first, c("party", "age")], interval = TRUE)
  list(params = unname(coef(fit)), bse = unname(sqrt(diag(vcov(fit)))), llf = c(logLik(fit)),
       estimate = chances$fit, lower = chances$lwr, upper = chances$upr, drop1 = drop1(fit, test = "Chi")$LRT[-1],
       profile = if (link == "logit") unname(confint(fit)))
}
beta <- betareg(share ~ income | income, engel, fstol = 1e-12)
even <- betareg(share ~ income, engel, fstol = 1e-12)
# glm.nb's SE.theta is from before its last step, so its information is taken again at the estimate.
theta_error <- function(fit) with(list(y = fit$y, mu = fitted(fit), theta = fit$theta), 1 / sqrt(sum(
  trigamma(theta) - trigamma(theta + y) - 1 / theta + 2 / (mu + theta) - (y + theta) / (mu + theta)^2)))
plain <- MASS::glm.nb(visits ~ diseases, visits, control = glm.control(epsilon = 1e-12))
jsonlite::write_json(list(
  tmb = list(
    gaussian = tmb(share ~ income, engel, gaussian, dispformula = ~income),
    gamma = tmb(food ~ log(income), engel, Gamma("log"), dispformula = ~income),
    negative_binomial = tmb(visits ~ diseases, visits, nbinom2, dispformula = ~deductible, weights = rep(1:3, 400)),
    inflated = tmb(visits ~ diseases + offset(log(w)), visits, poisson, ziformula = ~diseases + offset(w / 10)),
    inflated_theta = tmb(visits ~ diseases, visits, nbinom2, ziformula = ~diseases, dispformula = ~deductible),
    hurdle_theta = tmb(visits ~ diseases, visits, truncated_nbinom2, ziformula = ~diseases, dispformula = ~deductible),
    hurdle_gamma = tmb(cost ~ diseases, visits, ziGamma("log"), ziformula = ~deductible),
    hurdle_beta = tmb(some ~ income, engel, beta_family(), ziformula = ~income),
    tweedie = tmb(cost ~ diseases, visits, tweedie())),
  zero_inflation = counts(zeroinfl(visits ~ diseases | deductible, visits, reltol = 1e-15)),
  hurdle = counts(hurdle(visits ~ diseases | deductible, visits, reltol = 1e-15)),
  ordinal = sapply(c("logit", "probit", "cloglog"), ordered, simplify = FALSE),
  beta = list(params = unname(coef(beta)), bse = unname(sqrt(diag(vcov(beta)))),
              precision = unname(predict(beta, type = "precision")[first]), robust = unname(sqrt(diag(sandwich(beta))))),
  even = list(leverage = unname(hatvalues(even)[first]), error = sqrt(vcov(even)[3, 3])),
  theta = list(estimate = plain$theta, error = theta_error(plain))
), "tests/reference/parts.json", digits = 12, auto_unbox = TRUE)
