"""Process-wide choices that make JAX fast, made once before the first computation."""

import ctypes
import os
import platform
from contextlib import suppress
from functools import cache

import jax
import numpy as np

from qdgf_jax.buckets import cache_folder

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """XLA on CPU asks malloc for a step's scratch memory anew each step, and glibc hands large blocks straight back
    to the kernel. Faulting those pages in again takes a third of a step, so glibc is told to keep them."""
    if platform.libc_ver()[0] != "glibc":
        return
    for parameter, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1), (_M_ARENA_MAX, 1)):
        ctypes.CDLL(None).mallopt(parameter, value)
    # NumPy asks for huge pages behind large arrays. This one is never touched, so it takes no memory, and once it is
    # freed the heap serves XLA from that range.
    with suppress(MemoryError):
        np.empty(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2, np.uint8)


@cache
def start() -> None:
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # A CPU step then runs on the calling thread, whose heap is the one that keeps its memory.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.default_backend() == "cpu":
        keep_freed_memory()
