"""A worker's turn at a partition: counting its entries, merging its journal, and deleting events."""
