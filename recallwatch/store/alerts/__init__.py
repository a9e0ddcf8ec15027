"""Stores rules, their state, timelines and notifications. All share one slot, so that a change is atomic."""
