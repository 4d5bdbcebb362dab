"""Every Python process that a test starts runs this first."""

import gc

# At Python's default, collections take a quarter of the time to import verl, and a run does that ten times.
gc.set_threshold(1_000_000)
