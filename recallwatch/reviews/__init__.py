"""The review queue: draws events for people to label, and says what is still open."""
