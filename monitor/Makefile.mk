# A part of libpincache. The tests also link it alone, with a fake subscriber.
noinst_LTLIBRARIES += monitor/libmonitor.la
libpincache_la_LIBADD += monitor/libmonitor.la
monitor_libmonitor_la_CFLAGS = $(libpincache_la_CFLAGS)
# Without rcache/copies/own_names.h, so that those tests can link it to libpincache's error calls.
# Each public call that is defined here is renamed instead.
monitor_libmonitor_la_CPPFLAGS = $(AM_CPPFLAGS)
if FORWARD_CALLS
monitor_libmonitor_la_CPPFLAGS += -Dpincache_monitor_probe=pc_own_pincache_monitor_probe
endif
monitor_libmonitor_la_SOURCES = monitor/backend.h monitor/changes.c monitor/changes.h \
    monitor/classify.c monitor/classify.h monitor/conflict.c monitor/conflict.h \
    monitor/grace_period.c monitor/grace_period.h monitor/descriptor.c monitor/descriptor.h \
    monitor/dispatch.c monitor/eager_watch.c monitor/eager_watch.h monitor/event_queue.c \
    monitor/event_queue.h monitor/executable.c monitor/executable.h monitor/hooks/hooks.c \
    monitor/hooks/initial_scan.c monitor/hooks/initial_scan.h monitor/hooks/install.c \
    monitor/hooks/install.h monitor/hooks/libc.c monitor/hooks/libc.h monitor/hooks/patch.h \
    monitor/hooks/syscall_handlers.c monitor/hooks/syscall_handlers.h monitor/in_flight.c \
    monitor/in_flight.h monitor/lock.h monitor/monitor.c monitor/monitor.h monitor/proc_maps.c \
    monitor/proc_maps.h monitor/sanitizer.c monitor/sanitizer.h monitor/status.h \
    monitor/subscribers.c monitor/subscribers.h monitor/types.h \
    monitor/userfaultfd/userfaultfd.c monitor/vma_map.c monitor/vma_map.h monitor/watch.c \
    monitor/watch.h
monitor_libmonitor_la_SOURCES += monitor/coverage.c monitor/coverage.h \
    monitor/hooks/split_remap.c monitor/hooks/split_remap.h \
    monitor/mapping_probe.c monitor/mapping_probe.h
monitor_libmonitor_la_SOURCES += monitor/code_scan/code_scan.c monitor/code_scan/code_scan.h \
    monitor/code_scan/elf_file.c monitor/code_scan/elf_file.h monitor/code_scan/instruction.h \
    monitor/code_scan/syscall_number.c monitor/code_scan/syscall_number.h \
    monitor/code_scan/libffi.c monitor/code_scan/libffi.h
monitor_libmonitor_la_SOURCES += monitor/claim.c monitor/claim.h monitor/claim_query.c \
    monitor/claim_query.h monitor/doorbell.c monitor/doorbell.h monitor/file/file.c \
    monitor/file/file_claim.h monitor/file/fork_relatives.c monitor/file/fork_relatives.h \
    monitor/file/inotify_quota.c monitor/file/inotify_quota.h monitor/file/locate.c \
    monitor/file/locate.h monitor/file/notifier.c monitor/file/notifier.h monitor/file/pagemap.c \
    monitor/file/pagemap.h monitor/file/poll_ring.c monitor/file/poll_ring.h \
    monitor/file/shadow.c monitor/file/shadow.h monitor/file/timestamp.c monitor/file/timestamp.h \
    monitor/known_mappings.c monitor/known_mappings.h
if HOOKS_X86_64
monitor_libmonitor_la_SOURCES += monitor/hooks/x86_64/patch.c monitor/hooks/x86_64/stub.S \
    monitor/code_scan/x86_64/decode.c monitor/code_scan/x86_64/search.c
else
if HOOKS_AARCH64
monitor_libmonitor_la_SOURCES += monitor/hooks/aarch64/patch.c monitor/hooks/aarch64/stub.S \
    monitor/code_scan/aarch64/instruction.c
else
monitor_libmonitor_la_SOURCES += monitor/hooks/generic/patch.c monitor/code_scan/generic/instruction.c
endif
endif
