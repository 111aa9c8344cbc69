#!/usr/bin/python3
"""The cache from Python, through ctypes: each numpy array is registered once, and the cache notices
when numpy frees it. The registrar simulates a device that gives each registration a new key.

    python3 numpy_arrays.py
"""

import ctypes
import itertools
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy
from numpy.typing import NDArray

PINCACHE_REMOTE_READ = 4
PINCACHE_UNPIN_IN_CALLS = 1

PinCallback = CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, c_uint, POINTER(c_uint64))
UnpinCallback = CFUNCTYPE(None, c_void_p, POINTER(c_uint64))


class Registrar(ctypes.Structure):
    _fields_ = [
        ("context", c_void_p),
        ("handle_size", c_size_t),
        ("pin", PinCallback),
        ("unpin", UnpinCallback),
        ("flags", c_uint),
    ]


class Stats(ctypes.Structure):
    """The first fields of struct pincache_stats. The library writes only the size that it gets."""

    _fields_ = [(name, c_uint64) for name in ("hits", "misses", "evictions", "invalidations")]


library = ctypes.CDLL("libpincache.so.1")
library.pincache_open.argtypes = [POINTER(Registrar), c_void_p, POINTER(c_void_p)]
library.pincache_close.argtypes = [c_void_p]
library.pincache_acquire.argtypes = [c_void_p, c_void_p, c_size_t, c_uint, POINTER(c_void_p)]
library.pincache_release.argtypes = [c_void_p, c_void_p]
library.pincache_release.restype = None
library.pincache_handle.argtypes = [c_void_p]
library.pincache_handle.restype = POINTER(c_uint64)
library.pincache_get_stats_sized.argtypes = [c_void_p, POINTER(Stats), c_size_t]
library.pincache_last_error.restype = c_char_p


def check_result(result: int) -> None:
    if result < 0:
        raise OSError(-result, library.pincache_last_error().decode())


class Device:
    """A real device would call ibv_reg_mr() and ibv_dereg_mr() here."""

    def __init__(self) -> None:
        self.registrations: dict[int, tuple[int, int]] = {}
        self._keys = itertools.count(1)

    def pin(self, _context: int | None, base: int, length: int, _access: int, handle: Any) -> int:
        handle[0] = next(self._keys)
        self.registrations[handle[0]] = (base, length)
        return 0

    def unpin(self, _context: int | None, handle: Any) -> None:
        del self.registrations[handle[0]]


class Cache:
    def __init__(self, device: Device) -> None:
        # The library calls the callbacks until the cache closes, so this object keeps them alive.
        # The flag keeps `unpin` off the library's thread, which may outlive the interpreter.
        self._registrar = Registrar(
            handle_size=ctypes.sizeof(c_uint64),
            pin=PinCallback(device.pin),
            unpin=UnpinCallback(device.unpin),
            flags=PINCACHE_UNPIN_IN_CALLS,
        )
        self._cache = c_void_p()
        check_result(library.pincache_open(self._registrar, None, byref(self._cache)))

    def close(self) -> None:
        check_result(library.pincache_close(self._cache))

    @contextmanager
    def acquire_array(self, array: NDArray[Any]) -> Iterator[int]:
        """Yields the key of a registration of `array`. Both stay alive until the block ends."""
        if not array.flags.forc:
            raise ValueError(f"array has strides {array.strides}, so it is not contiguous")
        region = c_void_p()
        check_result(
            library.pincache_acquire(
                self._cache, array.ctypes.data, array.nbytes, PINCACHE_REMOTE_READ, byref(region)
            )
        )
        try:
            yield library.pincache_handle(region)[0]
        finally:
            library.pincache_release(self._cache, region)

    def get_stats(self) -> Stats:
        stats = Stats()
        check_result(library.pincache_get_stats_sized(self._cache, stats, ctypes.sizeof(stats)))
        return stats


def transfer_array(cache: Cache, step: str, array: NDArray[Any]) -> int:
    """Keeps the registration for as long as the device uses `array`. Returns its key."""
    with cache.acquire_array(array) as key:
        stats = cache.get_stats()
        print(f"{step:16} {array.ctypes.data:#x} key={key} hits={stats.hits} misses={stats.misses}")
        return key


def main() -> int:
    # glibc returns a block of this size to the kernel when it is freed.
    element_count = (64 << 20) // 8
    device = Device()

    with closing(Cache(device)) as cache:
        array = numpy.zeros(element_count)
        first_key = transfer_array(cache, "first use", array)
        transfer_array(cache, "second use", array)
        transfer_array(cache, "a view of it", array[1000:2000])

        # The new array usually has the same address, but never the same pages.
        del array
        new_key = transfer_array(cache, "a new array", numpy.zeros(element_count))
    if new_key == first_key or device.registrations:
        print("numpy_arrays: a registration was stale, or outlived the cache", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
