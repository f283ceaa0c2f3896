"""glibc hands large buffers back to the kernel when they are freed, and faults them in again for each frame."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory(megabytes: int) -> None:
    """Let this process reuse up to that much freed memory. For programs; a library must not call it."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, megabytes << 20)
