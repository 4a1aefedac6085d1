"""Python's garbage collector, in the processes that are our own."""

import atexit
import gc

ALLOCATIONS = 50_000  # between collections


def collect_less() -> None:
    """At its defaults it doubles the time that torch and MLflow take to be imported and to exit."""
    gc.set_threshold(ALLOCATIONS)
    atexit.register(gc.freeze)
