"""Background work: folding events into buckets, evaluating rules and delivering alerts."""
