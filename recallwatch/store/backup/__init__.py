"""All stored state in one file, as plain values that any supported server can take."""
