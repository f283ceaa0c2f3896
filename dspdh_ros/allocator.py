"""Tuning glibc's allocator, which by default returns large freed buffers to the kernel.

Every frame would then pay for the page faults of allocating them again.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
"""The numbers of these `mallopt` parameters, from <malloc.h>."""


def keep_freed_memory(megabytes: int) -> None:
    """Let this process keep that much freed memory for reuse. Only the executables call it, never the library."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, megabytes << 20)
