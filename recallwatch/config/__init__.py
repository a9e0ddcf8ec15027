"""The configuration file: receivers, tokens, and models with their rules."""
