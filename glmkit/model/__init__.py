"""A formula bound to data, and a fitted model that holds no rows."""
