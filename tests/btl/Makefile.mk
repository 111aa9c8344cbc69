check_LTLIBRARIES += tests/btl/libpair.la
tests_btl_libpair_la_SOURCES = tests/btl/common.h tests/btl/pair.c
tests_btl_libpair_la_CFLAGS = $(TEST_CFLAGS)
BTL_TEST_LIBS = tests/btl/libpair.la tests/support/libnode.la libpincache-btl.la $(TEST_LIBS)

BTL_TESTS = tests/btl/test_btl tests/btl/test_core
check_PROGRAMS += $(BTL_TESTS)
TESTS += $(BTL_TESTS)
ASAN_TESTS += $(BTL_TESTS)
TSAN_TESTS += tests/btl/test_btl tests/btl/test_core

tests_btl_test_btl_SOURCES = tests/btl/backlog.c tests/btl/handlers.c \
    tests/btl/connections.c tests/btl/messages.c tests/btl/resources.c \
    tests/btl/test_btl.c tests/btl/threads.c tests/btl/transfers.c
tests_btl_test_btl_CFLAGS = $(TEST_CFLAGS)
tests_btl_test_btl_LDADD = $(BTL_TEST_LIBS)

tests_btl_test_core_SOURCES = tests/btl/mock_transport.c tests/btl/mock_transport.h \
    tests/btl/test_core.c
tests_btl_test_core_CFLAGS = $(TEST_CFLAGS)
tests_btl_test_core_LDADD = tests/support/libnode.la btl/libcore.la proc/libproc.la util/libutil.la \
    $(TEST_LIBS) $(EV_LIBS)

check_PROGRAMS += tests/btl/test_pairing
TESTS += tests/btl/test_pairing
ASAN_TESTS += tests/btl/test_pairing
tests_btl_test_pairing_CFLAGS = $(TEST_CFLAGS)
tests_btl_test_pairing_LDADD = btl/libcore.la $(TEST_LIBS)

check_PROGRAMS += tests/btl/test_allocation_failures
TESTS += tests/btl/test_allocation_failures
tests_btl_test_allocation_failures_CFLAGS = $(TEST_CFLAGS)
tests_btl_test_allocation_failures_LDADD = tests/support/libnode.la libpincache-btl.la $(TEST_LIBS)
