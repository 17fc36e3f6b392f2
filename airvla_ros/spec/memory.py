"""The allocator's setting for processes that handle large messages at a steady rate."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_BUFFER = 32 << 20  # the most that glibc accepts


def keep_freed_buffers() -> None:
    """glibc may hand each one back to the kernel, and every frame then costs hundreds of page faults."""
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGEST_BUFFER)
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 8 * _LARGEST_BUFFER)
