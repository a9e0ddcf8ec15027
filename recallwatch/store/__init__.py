"""Everything kept in Redis. No other package speaks to it."""
