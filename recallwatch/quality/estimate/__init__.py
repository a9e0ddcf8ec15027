"""Estimates of a model's true quality where some events have no label."""
