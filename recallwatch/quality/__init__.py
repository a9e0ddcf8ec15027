"""The mathematics of a model's quality. It does no I/O, and takes the time as an argument."""
