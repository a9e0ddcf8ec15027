"""Reaches Redis, whatever its shape, checks that it is fit for the data, and runs a private one."""
