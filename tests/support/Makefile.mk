TEST_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS)
TEST_LIBS = tests/support/libsuite.la tests/support/libsupport.la libpincache.la $(CHECK_LIBS)

# Needs neither Check nor libpincache, so benchmarks and MPI programs can link it.
check_LTLIBRARIES += tests/support/libsupport.la
tests_support_libsupport_la_SOURCES = tests/support/clock.c tests/support/clock.h \
    tests/support/libc_compat.h \
    tests/support/memory.c tests/support/memory.h tests/support/resource_usage.c \
    tests/support/resource_usage.h tests/support/syscall_paths.c tests/support/syscall_paths.h

check_LTLIBRARIES += tests/support/libsuite.la
tests_support_libsuite_la_SOURCES = tests/support/suite.c tests/support/suite.h
tests_support_libsuite_la_CFLAGS = $(TEST_CFLAGS)

check_LTLIBRARIES += tests/support/libfake_registrar.la
tests_support_libfake_registrar_la_SOURCES = tests/support/fake_registrar.c \
    tests/support/fake_registrar.h
tests_support_libfake_registrar_la_CFLAGS = $(TEST_CFLAGS)

# A program that links it also links a build of the BTL.
check_LTLIBRARIES += tests/support/libnode.la
tests_support_libnode_la_SOURCES = tests/support/node.c tests/support/node.h
tests_support_libnode_la_CFLAGS = $(TEST_CFLAGS)

# The suites of TESTS that need a cross compiler, another language or a guest of their own.
# `contrib/quickstart check` leaves them out, and .ci/run runs them.
HEAVY_TESTS =
check-heavy:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS="$(HEAVY_TESTS)"
