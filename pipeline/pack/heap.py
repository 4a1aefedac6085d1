"""Keeps a loop's temporaries from being handed back to the kernel, and faulted in again, at every step."""

import numpy as np


def keep_heap() -> None:
    """glibc keeps freed memory up to twice the largest block it has unmapped (at most 32 MB), so unmap one.

    The block is never touched, and costs nothing with other allocators.
    """
    np.empty(31 * 2**20, np.uint8)
