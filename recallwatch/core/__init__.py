"""The mathematics: numpy only, with no I/O and no clock."""
