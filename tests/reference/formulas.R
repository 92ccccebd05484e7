# Writes formulas.json, the values that tests/formula/test_against_r.py expects.
# Run from the repository's root, with jsonlite.
library(splines)
set.seed(1)
rows <- 12
data <- data.frame(
  x = sample(-20:20, rows) / 4, z = sample(1:40, rows) / 8, k = rep(c(1, 2, 3, -1), 3),
  yr = sample(1950:2020, rows), flag = rep(c(TRUE, FALSE, FALSE), 4),
  g = rep(c("b", "a", "c"), each = 4), day = 20240101 + 2 * seq_len(rows), y = round(rnorm(rows, 9), 2)
)
pick <- function(...) sample(c(...), 1)

# Operators are strung together without brackets, so that precedence decides the value.
operand <- function(depth) {
  kind <- if (depth == 0) "leaf" else pick("leaf", "leaf", "leaf", "bracket", "call", "call", "sign")
  inner <- function() chain(depth - 1)
  switch(kind,
    leaf = pick("x", "z", "k", "yr", "x", "z", "k", "flag", "2", "3", "10", "0.5", "4L", "TRUE"),
    bracket = sprintf("(%s)", inner()),
    sign = paste0(pick("-", "-", "!", "+"), operand(depth - 1)),
    call = switch(pick("one", "one", "two", "summary", "ifelse", "log"),
      one = sprintf("%s(%s)", pick("abs", "floor", "ceiling", "trunc", "sign", "sqrt", "atan", "round",
                                   "as.integer", "as.numeric", "log1p", "plogis", "base::exp"), inner()),
      two = sprintf("%s(%s, %s)", pick("pmin", "pmax"), inner(), inner()),
      summary = sprintf("%s(%s)", pick("mean", "median", "min", "max", "stats::sd"), pick("x", "z", "yr")),
      ifelse = sprintf("ifelse(%s %s %s, %s, %s)", pick("x", "z", "k"), pick("<", ">="), operand(0), inner(), inner()),
      log = sprintf("log(%s, %s)", inner(), pick("2", "10", "base = 3"))
    )
  )
}
chain <- function(depth) {
  text <- operand(depth)
  for (step in seq_len(pick(0, 1, 1, 2, 3))) {
    operator <- pick("+", "-", "*", "*", "*", "/", "^", "%%", "%%", "%/%", "%/%", "%in%", "%in%",
                     "<", ">=", "==", "!=", "&", "|")
    right <- switch(operator,
      "%in%" = pick("c(1, 2)", "-1:2", "3:1", "c(0, 2:3)", "2^0:2", "-(1:2)", "seq(0, 4, 0.5)", "0:1 * 2"),
      "^" = pick("2", "-1", "k", "-k", "flag"),
      operand(depth)
    )
    text <- paste(text, operator, right)
  }
  text
}
value_of <- function(text, data) {
  tryCatch(as.numeric(eval(str2lang(text), data)), error = function(e) NULL, warning = function(w) NULL)
}
# glmkit refuses a NaN in a comparison, a recycled vector, and a column after %in%.
is_defined <- function(call) {
  if (!is.call(call) || deparse(call[[1]]) == "::") return(TRUE)
  value <- suppressWarnings(eval(call, data))
  parts <- as.list(call)[-1]
  if (deparse(call[[1]]) == "%in%") {
    if (length(all.vars(parts[[2]]))) return(FALSE)
    parts <- parts[1]
  }
  all(is.finite(value), abs(value) < 1e9) && length(value) %in% c(1, rows) && all(sapply(parts, is_defined))
}
expressions <- list()
while (length(expressions) < 500) {
  text <- chain(2)
  value <- value_of(text, data)
  if (nchar(text) < 80 && length(value) == rows && length(unique(value)) > 1 && is_defined(str2lang(text)))
    expressions[[text]] <- value
}

# Right sides, and what update() makes of them.
side <- function(depth, leaves) {
  if (depth == 0 || runif(1) < 0.2) return(pick(leaves))
  switch(pick("join", "join", "join", "bracket", "power", "intercept"),
    join = paste(side(depth - 1, leaves), pick("+", "+", "*", ":", "/", "%in%"), side(depth - 1, leaves)),
    bracket = sprintf("(%s + %s)", side(depth - 1, leaves), side(depth - 1, leaves)),
    power = sprintf("(%s + %s)^%s", side(depth - 1, leaves), side(depth - 1, leaves), pick("2", "3")),
    intercept = sprintf("(%s %s)", side(depth - 1, leaves), pick("- 1", "+ 0", "+ 1", "+ offset(z)"))
  )
}
described <- function(formula) {
  parsed <- terms(formula)
  list(terms = I(attr(parsed, "term.labels")), intercept = attr(parsed, "intercept") == 1,
       offset = !is.null(attr(parsed, "offset")), response = deparse(formula[[2]]))
}
numbers <- c("x", "z", "k", "yr")
formulas <- list()
while (length(formulas) < 150) {
  text <- paste("y ~", side(3, numbers), pick("", "", "- x", "- k:z", "- (x - 1)"))
  # R drops a term that is nested in an offset's bracket; glmkit keeps it.
  nests_offset <- grepl("offset", text) && grepl("%in%|/", text)
  if (nchar(text) < 90 && !nests_offset) formulas[[text]] <- described(as.formula(text))
}
updates <- list()
for (old in c("y ~ x + z - 1", "y ~ x + z + offset(yr)", "y + 1 ~ 0 + x * z + offset(yr)"))
  for (change in c(". ~ k + .", ". ~ .^2", ". ~ . * k", ". ~ k * .", ". ~ .:k", ". ~ . + 1", ". ~ 1 + .",
                   ". ~ . - x", "log(.) ~ .", ".^2 ~ .", "2 * . ~ k", "~ (. + k)^2", ". ~ k / .", ". ~ . - 1"))
    updates[[length(updates) + 1]] <- c(list(old = old, change = change),
                                        described(update(as.formula(old), as.formula(change))))

# Whole fits. Factors come alone, since R orders the columns of mixed terms otherwise.
fits <- list()
for (text in c(
  "y ~ I(10 * yr %/% 10)", "y ~ I(2 * k %% 3)", "y ~ I(x * k %in% c(1, 2))", "y ~ I(k %in% -1:2)",
  "100/y ~ x", "y + 1 ~ x", "-y ~ x", "y - x ~ z", "y^2 ~ x", "(y + z) / 2 ~ x", "log(y) - log(z) ~ x",
  "y ~ stats::poly(x, 2)", "y ~ splines::ns(x, 2)", "y ~ cut(x, 3)", "y ~ cut(x, breaks = 4, right = FALSE)",
  "y ~ cut(x, 2, c('low', 'high'))", "y ~ cut(x, c(-9, 0, 9), c('low', 'high'))",
  "y ~ cut(x, c(9, 0, -9))", "y ~ cut(x, 3, FALSE)", "y ~ cut(x, c(-9, 0, 2, 9), labels = FALSE)",
  "y ~ cut(k, c(-1, 1, 3), NULL, TRUE)", "y ~ cut(k, c(-1, 1, 3), NULL, TRUE, FALSE)",
  "y ~ cut(x, c(-9, 0, 2, 9), labels = c('out', 'in', 'out'))", "y ~ cut(x, 3, ordered_result = TRUE)",
  "y ~ cut(x, quantile(x), include.lowest = TRUE)", "y ~ cut(yr, seq(1940, 2030, by = 30), dig.lab = 4)",
  "y ~ cut(x, seq(-6, 6, length.out = 4))", "y ~ cut(x, c(-Inf, quantile(x, probs = 1:2 / 3), Inf))",
  "y ~ cut(day, c(20240100, 20240110, 20240115, 20240120, 20240131))",
  "y ~ cut(day, c(20240100, 20240110, 20240115, 20240120, 20240131), labels = 1:4)",
  "y ~ ns(x, knots = quantile(x, probs = c(0.3, 0.6), names = FALSE))", "y ~ I(k %in% c(0, 2:3))",
  "y ~ factor(g, labels = c('A', 'B', 'C'))", "y ~ factor(k, labels = c('n', 'p', 'p', 'q'))",
  "y ~ factor(g, labels = 'L')", "y ~ factor(flag, labels = c('no', 'yes'))",
  "y ~ factor(k, levels = c('3', '1', '2', '-1'))", "y ~ factor(flag, c('TRUE', 'FALSE'))",
  "y ~ factor(k, 3:-1, c('a', 'b', 'c', 'd', 'e'))", "y ~ I(poly(x, 2) * z)", "y ~ I(z * poly(x, 1))",
  "y ~ floor(log(10^abs(k), 10))", "y ~ pmax(x, 0, na.rm = TRUE)", "y ~ atanh(x / 9) + acosh(1 + z)"
)) {
  fit <- lm(as.formula(text), data)
  fits[[text]] <- list(params = I(unname(coef(fit))), fitted = unname(fitted(fit)))
}

lines <- function(items) {
  json <- sapply(items, jsonlite::toJSON, digits = NA, auto_unbox = TRUE)
  if (is.null(names(items))) return(sprintf("[\n%s\n]", paste(json, collapse = ",\n")))
  sprintf("{\n%s\n}", paste(sprintf('"%s": %s', names(items), json), collapse = ",\n"))
}
parts <- list(data = as.list(data), expressions = expressions, formulas = formulas, updates = updates, fits = fits)
writeLines(sprintf("{%s}", paste(sprintf('"%s": %s', names(parts), sapply(parts, lines)), collapse = ",\n")),
           "tests/reference/formulas.json")
