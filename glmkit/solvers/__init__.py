"""Fitting on arrays: the objective, its rank, and the ways to minimise it. No pandas here."""
