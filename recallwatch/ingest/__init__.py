"""Validate rows and append them to the store, independently of HTTP. Rows are always handled as columns."""
