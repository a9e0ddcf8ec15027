"""Answers to questions about stored counts, for the API and for alert rules."""
