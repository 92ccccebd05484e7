"""A specification, bound to rows; a fitted model with no rows; and prediction."""
