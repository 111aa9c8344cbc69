RCACHE_TESTS = tests/rcache/test_structures tests/rcache/test_cache tests/rcache/test_request \
    tests/rcache/test_inline_abi tests/rcache/test_model tests/rcache/test_threads
ASAN_TESTS += $(RCACHE_TESTS)
TSAN_TESTS += tests/rcache/test_cache tests/rcache/test_request tests/rcache/test_model \
    tests/rcache/test_threads

# The sanitizers conflict with these programs' signal handlers, seccomp filters and fibers.
RCACHE_UNSANITIZED_TESTS = tests/rcache/test_races tests/rcache/fiber_migration \
    tests/rcache/test_process tests/rcache/test_unwinding
check_PROGRAMS += $(RCACHE_TESTS) $(RCACHE_UNSANITIZED_TESTS)
TESTS += $(RCACHE_TESTS) $(RCACHE_UNSANITIZED_TESTS) tests/rcache/aarch64.sh
HEAVY_TESTS += tests/rcache/aarch64.sh
TESTS += tests/rcache/thread_sanitizer.sh tests/rcache/throwing_pin.sh
EXTRA_DIST += tests/rcache/aarch64.sh tests/rcache/instrumented_program.c \
    tests/rcache/thread_sanitizer.sh tests/rcache/throwing_pin.cc tests/rcache/throwing_pin.sh

RCACHE_TEST_LIBS = tests/support/libfake_registrar.la $(TEST_LIBS)

# It calls the validators, so it needs them even in a build without assertions.
tests_rcache_test_structures_SOURCES = tests/rcache/test_structures.c rcache/index.c rcache/lru.c \
    util/tree.c
tests_rcache_test_structures_CFLAGS = $(TEST_CFLAGS) -UNDEBUG
tests_rcache_test_structures_LDADD = $(TEST_LIBS)

tests_rcache_test_inline_abi_SOURCES = tests/rcache/test_inline_abi.c
tests_rcache_test_inline_abi_CFLAGS = $(TEST_CFLAGS)
tests_rcache_test_inline_abi_LDADD = tests/support/libsuite.la $(CHECK_LIBS)

tests_rcache_fiber_migration_SOURCES = tests/rcache/fiber_migration.c
tests_rcache_fiber_migration_LDADD = libpincache.la

tests_rcache_test_cache_SOURCES = tests/rcache/test_cache.c
tests_rcache_test_cache_CFLAGS = $(TEST_CFLAGS)
tests_rcache_test_cache_LDADD = $(RCACHE_TEST_LIBS)

tests_rcache_test_request_SOURCES = tests/rcache/test_request.c
tests_rcache_test_request_CFLAGS = $(TEST_CFLAGS)
tests_rcache_test_request_LDADD = $(RCACHE_TEST_LIBS)

tests_rcache_test_model_SOURCES = tests/rcache/test_model.c
tests_rcache_test_model_CFLAGS = $(TEST_CFLAGS)
tests_rcache_test_model_LDADD = $(RCACHE_TEST_LIBS)

tests_rcache_test_threads_SOURCES = tests/rcache/test_threads.c
tests_rcache_test_threads_CFLAGS = $(TEST_CFLAGS)
tests_rcache_test_threads_LDADD = $(RCACHE_TEST_LIBS)

tests_rcache_test_races_SOURCES = tests/rcache/test_races.c
tests_rcache_test_races_CFLAGS = $(TEST_CFLAGS)
tests_rcache_test_races_LDADD = $(RCACHE_TEST_LIBS)

tests_rcache_test_process_SOURCES = tests/rcache/test_process.c
tests_rcache_test_process_CFLAGS = $(TEST_CFLAGS)
tests_rcache_test_process_LDADD = $(RCACHE_TEST_LIBS)

tests_rcache_test_unwinding_SOURCES = tests/rcache/test_unwinding.c
tests_rcache_test_unwinding_CFLAGS = $(TEST_CFLAGS)
tests_rcache_test_unwinding_LDADD = $(RCACHE_TEST_LIBS)
