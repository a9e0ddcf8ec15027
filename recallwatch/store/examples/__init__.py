"""The ids of misses and false alarms.

`sample` chooses them, `days` stores them, and `upkeep` is a worker's part in a turn.
"""
