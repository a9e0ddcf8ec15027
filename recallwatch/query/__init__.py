"""Answers questions about a stored model: reads what a request needs, and hands it to the pure code in `quality`."""
