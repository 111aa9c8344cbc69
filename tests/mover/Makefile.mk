check_PROGRAMS += tests/mover/test_mover
TESTS += tests/mover/test_mover
ASAN_TESTS += tests/mover/test_mover
TSAN_TESTS += tests/mover/test_mover
tests_mover_test_mover_SOURCES = tests/mover/test_mover.c
tests_mover_test_mover_CFLAGS = $(TEST_CFLAGS)
tests_mover_test_mover_LDADD = tests/support/libfake_registrar.la $(TEST_LIBS)

if HAVE_VERBS
check_PROGRAMS += tests/mover/test_registrar_flags
TESTS += tests/mover/test_registrar_flags
tests_mover_test_registrar_flags_SOURCES = tests/mover/test_registrar_flags.c verbs/group.c \
    verbs/registrar.c
tests_mover_test_registrar_flags_CFLAGS = $(TEST_CFLAGS) $(IBVERBS_CFLAGS)
tests_mover_test_registrar_flags_LDADD = $(TEST_LIBS) $(IBVERBS_LIBS)

# These need a device, so tests/monitor/guest_files.sh runs them.
check_PROGRAMS += tests/mover/example-block-server tests/mover/on_demand
tests_mover_example_block_server_SOURCES = contrib/examples/verbs-block-server.c
tests_mover_example_block_server_LDADD = libpincache-verbs.la libpincache.la $(IBVERBS_LIBS)
tests_mover_example_block_server_LDFLAGS = -no-install
tests_mover_on_demand_SOURCES = tests/mover/on_demand.c
tests_mover_on_demand_LDADD = tests/support/libsupport.la $(tests_mover_example_block_server_LDADD)
tests_mover_on_demand_LDFLAGS = -no-install
endif
