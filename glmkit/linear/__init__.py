"""Linear predictors that are not likelihoods: halfspaces and least absolute deviations."""
