"""Keeping a CPU run's memory near what it really uses."""

import ctypes
import os
import sys

# oneDNN keeps megabytes for each shape that it has multiplied in bfloat16, and nearly every batch has a new one.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "64")

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def release_freed_memory() -> None:
    """Returns glibc's free pages to the system. Batches of ever new shapes leave gigabytes of them in gaps."""
    if _malloc_trim is not None:
        _malloc_trim(0)
