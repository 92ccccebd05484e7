"""Formulas: R's syntax, the allow-list, transforms, and the design as plain data."""
