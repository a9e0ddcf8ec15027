"""All state that is stored in Redis. No other package talks to Redis."""
