"""Fits in words and pictures: text, plots and HTML pages."""
