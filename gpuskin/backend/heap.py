"""The C library's heap, from which NumPy takes its arrays."""

import ctypes
import platform

# Parameters of glibc's mallopt.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
KEPT_BYTES = 1 << 30


def reuse_freed_memory() -> None:
    """Make this process keep the memory of freed arrays for the next ones. It cannot be undone.

    By default glibc returns each large array to the system, which must then map and clear every
    page again for the next stack. That took a tenth of a study's time.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_ARENA_MAX, 1)  # A thread's own arena cannot hold an array of over 64 MB.
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
