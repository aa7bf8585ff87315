"""The shared memory through which arrays pass to and from the OpenCL worker."""

import mmap
import os
import tempfile
from functools import cache, lru_cache
from typing import IO

type SharedRegion = tuple[int, int]  # a file descriptor and a size, which mean the same in both processes

_MAX_RETAINED_BYTES = 256 << 20


@cache
def _open_backing_file(process_id: int) -> IO[bytes]:
    """`process_id` is the cache key, so a forked child has its own file. /dev/shm is too small in containers."""
    return tempfile.TemporaryFile()


def get_file_descriptor() -> int:
    return _open_backing_file(os.getpid()).fileno()


def reserve_region(size: int) -> SharedRegion:
    """Return a region of at least `size` bytes, valid until the next call."""
    file_size = os.fstat(get_file_descriptor()).st_size
    if not size <= file_size <= max(size, _MAX_RETAINED_BYTES):
        os.ftruncate(get_file_descriptor(), file_size := size)
    return get_file_descriptor(), file_size


@lru_cache(1)
def map_region(region: SharedRegion) -> mmap.mmap:
    """Cached, since the page faults of a new mapping cost more than the copy into it."""
    return mmap.mmap(*region)
