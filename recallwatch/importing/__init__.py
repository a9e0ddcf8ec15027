"""Reads files of predictions or labels, as people save them, and loads them into a model."""
