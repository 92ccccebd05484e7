"""Plumbing that is not about GLMs."""
