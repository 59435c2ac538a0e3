"""Keeps glibc from mapping and zeroing every batch's memory anew, which can halve a CPU's speed.

glibc asks the system afresh for each block above its "mmap threshold", and hands back free memory above its
"trim threshold". With higher thresholds, a batch reuses the memory of the one before. Without glibc, as on
macOS and Windows, nothing here has any effect.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # mallopt's options, from malloc.h
_MEGABYTE = 2**20
_LARGEST_THRESHOLD = 2**31 - 1


@cache  # once is enough, and a second call must not undo `freed_memory_kept`
def settle_allocator() -> None:
    """Let glibc reuse blocks of up to 32 MB now, as it would by itself after freeing one of that size."""
    _set_thresholds()


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """Reuse blocks of any size. It affects the whole process, so afterwards the memory is given back."""
    settle_allocator()
    _set_thresholds(mmap=_LARGEST_THRESHOLD, trim=_LARGEST_THRESHOLD)
    try:
        yield
    finally:
        _set_thresholds()
        if glibc := _glibc():
            glibc.malloc_trim(0)


def _set_thresholds(mmap: int = 32 * _MEGABYTE, trim: int = 64 * _MEGABYTE) -> None:
    """Set both thresholds, in bytes. The defaults are where glibc's own adjustment ends up."""
    if glibc := _glibc():
        glibc.mallopt(_M_MMAP_THRESHOLD, mmap)
        glibc.mallopt(_M_TRIM_THRESHOLD, trim)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
