#!/bin/bash
# Runs test_file_memory on Linux 6.1 and 7, with huge pages, an ext4 disk and a network file system.
# The data mover's programs that need a verbs device share those boots.
#
#   guest_files.sh          each kind of memory in one environment, for `make check`
#   guest_files.sh --long   the whole suite
set -euo pipefail

if [[ -z ${SOFTROCE_GUEST:-} ]]; then
    for kernel in ${TEST_KERNELS:-stable new}; do
        SOFTROCE_KERNEL=$kernel "$(dirname "$0")/../softroce" "$0" "$@"
    done
    exit 0
fi

uname -r
# Linux 6.1's io_uring takes up to a second to unpin, so the tests cannot count on reusing a page.
echo 384 >/proc/sys/vm/nr_hugepages
for module in /run/disk-modules/*; do
    busybox insmod "$module" 2>/dev/null || true # some need a newer processor than the emulated one
done
mkdir /run/disk /run/huge
/usr/sbin/mkfs.ext4 -q -b 4096 -I 256 /dev/ram0
mount /dev/ram0 /run/disk
mount -t hugetlbfs huge /run/huge
export TEST_DISK_DIRECTORY=/run/disk TEST_HUGETLB_DIRECTORY=/run/huge TEST_NETWORK_DIRECTORY=$PWD
[[ ${1:-} == --long ]] || export TEST_QUICK=1 CK_INCLUDE_TAGS=quick

status=0
tests/monitor/test_file_memory || status=1
if [[ -e tests/mover/on_demand && $(uname -r) == 6.* ]]; then
    tests/mover/example-block-server || status=1
elif [[ -e tests/mover/on_demand ]]; then
    tests/mover/on_demand || status=1
fi
exit $status
