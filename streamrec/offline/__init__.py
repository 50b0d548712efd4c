"""Data sets, evaluation, estimators and the simulated newsroom."""
