"""Backs up all stored state to one file, as plain values that any supported server can load."""
