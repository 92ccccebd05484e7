"""Saved models, as versioned JSON. docs/saving.md gives the format."""
