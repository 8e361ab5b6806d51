"""Conformal wrappers for river and scikit-learn."""
