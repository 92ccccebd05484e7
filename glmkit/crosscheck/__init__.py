"""The same model in statsmodels. Nothing else imports statsmodels, and this only when called."""
