check_PROGRAMS += tests/pool/pool
TESTS += tests/pool/pool
tests_pool_pool_SOURCES = tests/pool/pool.c
tests_pool_pool_CFLAGS = $(TEST_CFLAGS)
tests_pool_pool_LDADD = $(TEST_LIBS)
ASAN_TESTS += tests/pool/pool
TSAN_TESTS += tests/pool/pool

EXTRA_PROGRAMS += tests/pool/bench
CLEANFILES += tests/pool/bench
tests_pool_bench_LDADD = tests/support/libsupport.la libpincache.la
BENCHES += bench-pool
bench-pool: tests/pool/bench
	tests/pool/bench
