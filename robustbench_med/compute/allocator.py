"""Keeps glibc from mapping and zeroing every batch's memory anew, which can halve a CPU's speed."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's options
_SETTLED = {_MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}  # where glibc's own adjustment ends up


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def settle_allocator() -> None:
    """Let glibc reuse blocks of up to 32 MB now, as it would by itself after freeing one of that size."""
    _set(_SETTLED)


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """Reuse blocks of any size. It affects the whole process, so afterwards the memory is given back."""
    settle_allocator()
    _set(dict.fromkeys(_SETTLED, 2**31 - 1))
    try:
        yield
    finally:
        _set(_SETTLED)
        if glibc := _glibc():
            glibc.malloc_trim(0)


def _set(options: dict[int, int]) -> None:
    if glibc := _glibc():
        for option, value in options.items():
            glibc.mallopt(option, value)
