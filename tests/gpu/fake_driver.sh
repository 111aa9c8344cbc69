#!/bin/bash
# Tests the cache and pincache-info on the fake CUDA driver. Run it in the build directory.
set -euo pipefail
export LD_LIBRARY_PATH=$PWD/tests/gpu/.libs

# assert_info_matches PATTERN
assert_info_matches() {
    tools/info/pincache-info | sed -n '/^GPUs/,/^$/p' | tr -s ' \n' ' ' | grep -E -- "$1"
}

tests/gpu/test_cache 1000
FAKE_CUDA=no-dmabuf,unordered,no-flush tests/gpu/test_cache 10
assert_info_matches 'ok +device 0 .*dma-buf'
FAKE_CUDA=no-rdma assert_info_matches 'does not support GPUDirect RDMA'

LD_LIBRARY_PATH=$PWD/tests/gpu/old/.libs
tests/gpu/test_cache 10
[[ -e /sys/module/nvidia_peermem ]] || assert_info_matches 'modprobe nvidia-peermem'
