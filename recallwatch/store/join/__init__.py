"""Joins labels to predictions by id.

`rules` and `annotations` decide what each row means, `pages` and `id_rows` store the ids, and `step` runs the join in a
worker's turn.
"""
