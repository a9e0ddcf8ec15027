"""Brings a store or a backup of an earlier format up to today's. No other code knows the earlier formats."""
