"""Settings of the Python interpreter that suit a worker."""

import gc


def tune_interpreter() -> None:
    """Call it once the worker's modules are loaded."""
    # A join makes thousands of short-lived lists and tuples, none in a cycle; by default each 700 start a collection.
    gc.freeze()
    gc.set_threshold(20_000)
