"""Python imports this at start-up in every child process of a test. See tests/conftest.py."""

import gc

# With the default threshold of 700, collections take a third of the time to import PsychoPy.
gc.set_threshold(200_000)
