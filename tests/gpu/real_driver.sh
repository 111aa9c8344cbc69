#!/bin/bash
# Tests the cache on a GPU. Run the copy that `make gpu-tests` puts beside the programs.
set -euo pipefail
cd "$(dirname "$0")"
export LD_LIBRARY_PATH=$PWD${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

./test_cache
if command -v python3 >/dev/null; then
    for allocator in backend:native expandable_segments:True backend:cudaMallocAsync; do
        python3 torch_client.py libpincache.so.1 $allocator
    done
fi
