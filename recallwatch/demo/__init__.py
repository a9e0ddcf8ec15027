"""Simulated models, and the story that `recallwatch demo` tells with them."""
