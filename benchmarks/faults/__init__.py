"""A seeded run of real processes under load and faults, after which every acknowledged event must count once."""
