#!/usr/bin/env python3
"""Uses a cache on PyTorch's tensors on a GPU, with the allocator that the argument names.

    torch_client.py LIBPINCACHE ALLOCATOR_CONFIG [STEP_COUNT]

Each pin records the driver's ID of every 2 MiB of its range. A registration is stale if an ID has
changed when it is acquired.
"""

import ctypes
import os
import random
import sys

GRANULE_SIZE = 2 << 20
BUFFER_ID_ATTRIBUTE = 7

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = sys.argv[2]
try:
    import torch
except ImportError:
    print("left out: PyTorch is not installed")
    sys.exit(0)

library = ctypes.CDLL(sys.argv[1])
driver = ctypes.CDLL("libcuda.so.1")
pointer, size_t = ctypes.c_void_p, ctypes.c_size_t
Pin = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer, size_t, ctypes.c_uint, pointer)
Unpin = ctypes.CFUNCTYPE(None, pointer, pointer)
library.pincache_handle.restype = pointer
pinned_ids = {}
pin_count = 0


class Registrar(ctypes.Structure):
    _fields_ = [
        ("context", pointer),
        ("handle_size", size_t),
        ("pin", Pin),
        ("unpin", Unpin),
        ("flags", ctypes.c_uint),
    ]


def get_buffer_id(address):
    value = ctypes.c_ulonglong()
    driver.cuPointerGetAttribute(ctypes.byref(value), BUFFER_ID_ATTRIBUTE, pointer(address))
    return value.value


def get_probe_addresses(base, length):
    return range(-(-base // GRANULE_SIZE) * GRANULE_SIZE, base + length, GRANULE_SIZE)


@Pin
def pin_memory(_context, base, length, _access, handle):
    global pin_count
    pin_count += 1
    pinned_ids[handle] = {a: get_buffer_id(a) for a in get_probe_addresses(base, length)}
    return 0


@Unpin
def unpin_memory(_context, _handle):
    pass


def use_tensor(cache, tensor):
    region = pointer()
    base, length = tensor.data_ptr(), tensor.numel()
    result = library.pincache_acquire(cache, pointer(base), size_t(length), 1, ctypes.byref(region))
    assert result == 0
    ids = pinned_ids[library.pincache_handle(region)]
    for address in get_probe_addresses(base, length):
        assert ids[address] == get_buffer_id(address), f"stale at {address:#x}"
    library.pincache_release(cache, region)


def run_steps(step_count):
    registrar, cache = Registrar(None, 8, pin_memory, unpin_memory, 0), pointer()
    assert library.pincache_open(ctypes.byref(registrar), None, ctypes.byref(cache)) == 0
    generator, tensors = random.Random(1), []
    for _ in range(step_count):
        if len(tensors) > 16:
            tensors.pop(generator.randrange(len(tensors)))
        if generator.random() < 0.2:
            torch.cuda.empty_cache()
        size = int(2 ** generator.uniform(12, 26))
        tensors.append(torch.ones(size, dtype=torch.uint8, device="cuda"))
        use_tensor(cache, tensors[-1])
        use_tensor(cache, generator.choice(tensors))
    library.pincache_close(cache)
    print(f"{sys.argv[2]}: {2 * step_count} acquires, {pin_count} pins, none stale")


run_steps(int(sys.argv[3]) if len(sys.argv) > 3 else 2000)
