"""The ids that are retained as text: examples of misses and false alarms, and candidates for review.

`sample` and `candidates` choose them, `days` stores them, and `upkeep` is a worker's part in a turn.
"""
