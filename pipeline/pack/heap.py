"""Freed memory stays with the process during a loop, which would fault it in again at every step, but no longer."""

import ctypes
import platform

import numpy as np


def keep_heap() -> None:
    """glibc keeps freed memory up to twice the largest block it has unmapped (at most 32 MB), so unmap one.

    The block is never touched, and costs nothing with other allocators.
    """
    np.empty(31 * 2**20, np.uint8)


def release_heap() -> None:
    """Or the gaps that one pack after another leaves in glibc's heap add up to a gigabyte."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
