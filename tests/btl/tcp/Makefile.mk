TCP_TESTS = tests/btl/tcp/test_network tests/btl/tcp/test_tcp tests/btl/tcp/test_wire_and_routing
check_PROGRAMS += $(TCP_TESTS)
TESTS += $(TCP_TESTS)
ASAN_TESTS += $(TCP_TESTS)
TSAN_TESTS += tests/btl/tcp/test_network tests/btl/tcp/test_tcp

tests_btl_tcp_test_network_CFLAGS = $(TEST_CFLAGS)
tests_btl_tcp_test_network_LDADD = $(BTL_TEST_LIBS)

# The tests call these files directly, and libpincache-btl does not export them.
check_LTLIBRARIES += tests/btl/tcp/libinternals.la
tests_btl_tcp_libinternals_la_SOURCES = btl/tcp/route.c btl/tcp/wire.c
tests_btl_tcp_libinternals_la_CFLAGS = $(AM_CFLAGS)
tests_btl_tcp_libinternals_la_LIBADD = proc/libproc.la util/libutil.la

tests_btl_tcp_test_wire_and_routing_CFLAGS = $(TEST_CFLAGS)
tests_btl_tcp_test_wire_and_routing_LDADD = tests/btl/tcp/libinternals.la $(TEST_LIBS)

tests_btl_tcp_test_tcp_SOURCES = tests/btl/tcp/cases.h tests/btl/tcp/connection_setup.c \
    tests/btl/tcp/disconnect.c tests/btl/tcp/flow_control.c tests/btl/tcp/invalid_input.c \
    tests/btl/tcp/keys.c tests/btl/tcp/raw_peer.c tests/btl/tcp/raw_peer.h \
    tests/btl/tcp/resource_limits.c tests/btl/tcp/test_tcp.c
tests_btl_tcp_test_tcp_CFLAGS = $(TEST_CFLAGS)
tests_btl_tcp_test_tcp_LDADD = tests/btl/tcp/libinternals.la $(BTL_TEST_LIBS)
