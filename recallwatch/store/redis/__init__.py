"""Connects to a single Redis, Sentinels or a cluster, checks that it is safe for the data, and runs a private one."""
