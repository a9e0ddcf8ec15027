"""A backup in each stored format that has been released. Every later release must open them all."""
