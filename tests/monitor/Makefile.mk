MONITOR_TESTS = tests/monitor/test_event_queue tests/monitor/test_vma_map \
    tests/monitor/test_changes tests/monitor/test_userfaultfd \
    tests/monitor/test_signals_and_fork tests/monitor/test_adjacent_mappings \
    tests/monitor/test_side_effects
check_PROGRAMS += $(MONITOR_TESTS)
TESTS += $(MONITOR_TESTS)

# One file of the monitor each.
tests_monitor_test_event_queue_SOURCES = tests/monitor/test_event_queue.c
tests_monitor_test_event_queue_CFLAGS = $(TEST_CFLAGS)
tests_monitor_test_event_queue_LDADD = $(TEST_LIBS)

tests_monitor_test_vma_map_SOURCES = tests/monitor/test_vma_map.c util/lock.c util/tree.c
tests_monitor_test_vma_map_CFLAGS = $(TEST_CFLAGS)
tests_monitor_test_vma_map_LDADD = util/libutil.la $(TEST_LIBS)

# The whole monitor, without a cache. libpincache supplies only the error messages.
FAKE_SUBSCRIBER_FILES = tests/monitor/fake_subscriber.c tests/monitor/fake_subscriber.h \
    util/lock.c util/process.c util/tree.c
FAKE_SUBSCRIBER_LIBS = monitor/libmonitor.la util/libutil.la $(TEST_LIBS)

tests_monitor_test_changes_SOURCES = tests/monitor/test_changes.c $(FAKE_SUBSCRIBER_FILES)
tests_monitor_test_changes_CFLAGS = $(TEST_CFLAGS)
tests_monitor_test_changes_LDADD = $(FAKE_SUBSCRIBER_LIBS)

tests_monitor_test_userfaultfd_SOURCES = tests/monitor/test_userfaultfd.c $(FAKE_SUBSCRIBER_FILES)
tests_monitor_test_userfaultfd_CFLAGS = $(TEST_CFLAGS)
tests_monitor_test_userfaultfd_LDFLAGS = -Wl,--wrap=pthread_join
tests_monitor_test_userfaultfd_LDADD = $(FAKE_SUBSCRIBER_LIBS)

# The monitor under a cache, through the public calls.
tests_monitor_test_adjacent_mappings_SOURCES = tests/monitor/test_adjacent_mappings.c
tests_monitor_test_adjacent_mappings_CFLAGS = $(TEST_CFLAGS)
tests_monitor_test_adjacent_mappings_LDADD = tests/support/libfake_registrar.la $(TEST_LIBS)

tests_monitor_test_side_effects_SOURCES = tests/monitor/test_side_effects.c
tests_monitor_test_side_effects_CFLAGS = $(TEST_CFLAGS)
tests_monitor_test_side_effects_LDADD = util/libutil.la tests/support/libfake_registrar.la \
    $(TEST_LIBS)

tests_monitor_test_signals_and_fork_SOURCES = tests/monitor/test_signals_and_fork.c
tests_monitor_test_signals_and_fork_CFLAGS = $(TEST_CFLAGS)
tests_monitor_test_signals_and_fork_LDADD = tests/support/libfake_registrar.la $(TEST_LIBS)

if HOOKS_X86_64
check_PROGRAMS += tests/monitor/test_patch
TESTS += tests/monitor/test_patch
tests_monitor_test_patch_SOURCES = tests/monitor/test_patch.c monitor/hooks/x86_64/stub.S \
    monitor/hooks/x86_64/patch.c monitor/code_scan/x86_64/decode.c
tests_monitor_test_patch_CFLAGS = $(TEST_CFLAGS)
tests_monitor_test_patch_CCASFLAGS = $(AM_CCASFLAGS)
tests_monitor_test_patch_LDADD = util/libutil.la tests/support/libfake_registrar.la $(TEST_LIBS)

LONG_CHECKS += check-long-uprobe
check-long-uprobe: tests/monitor/test_patch
	$(srcdir)/tests/softroce env CK_RUN_CASE=uprobe tests/monitor/test_patch
endif

# The script compiles its programs, for this machine and for arm64.
TESTS += tests/monitor/code_scan.sh
EXTRA_DIST += tests/monitor/bti_protection.c tests/monitor/code_scan.sh \
    tests/monitor/code_scan_probe.c tests/monitor/code_scan_program.c

# Shared and file memory. guest_files.sh runs the suite on two more kernels, with huge pages.
EXTRA_DIST += tests/monitor/guest_files.sh
if HAVE_ORACLE
check_PROGRAMS += tests/monitor/test_file_memory
TESTS += tests/monitor/test_file_memory tests/monitor/guest_files.sh
tests_monitor_test_file_memory_SOURCES = tests/monitor/test_file_memory.c \
    tests/monitor/file_effects.c tests/monitor/file_fixture.c tests/monitor/file_fixture.h \
    tests/invalidation/oracle.c tests/invalidation/device_uring.c
tests_monitor_test_file_memory_CFLAGS = $(TEST_CFLAGS) $(ORACLE_CFLAGS)
tests_monitor_test_file_memory_LDFLAGS = -no-install
tests_monitor_test_file_memory_LDADD = $(TEST_LIBS) $(ORACLE_LIBS)

LONG_CHECKS += check-long-files
check-long-files: tests/monitor/test_file_memory
	$(srcdir)/tests/monitor/guest_files.sh --long
endif
