"""Intervals, tests, effects and diagnostics: functions of a fit."""
