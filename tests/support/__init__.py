# This comes before any import of recallwatch, some of whose modules keep a reference to `time.time`.
from tests.support.shifted_time import sitecustomize  # noqa: F401
