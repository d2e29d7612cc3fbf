"""Keeps the C allocator from returning each slice's arrays to the system, only to have them zeroed again."""

import ctypes
import platform
from functools import cache

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8
#: The most that glibc raises its threshold to by itself.
LARGEST_REUSED = 32 * 2**20


@cache
def keep_freed_memory() -> None:
    """Raise glibc's thresholds as far as it would itself. Dask pins them low in its workers, which halves our speed."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
        mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_REUSED)


def share_freed_memory() -> None:
    """Let each thread use what others have freed. This suits a whole process, and comes before its threads start."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Return to the system what a stage has freed, so that it does not count against the next one's budget."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
