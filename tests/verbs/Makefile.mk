EXTRA_DIST += tests/softroce tests/guest-kernel \
    tests/verbs/bench.sh tests/verbs/guest.sh tests/verbs/iwarp.sh tests/verbs/mpi.sh \
    tests/verbs/roce_hosts.sh

if HAVE_VERBS
VERBS_LIBS = libpincache-verbs.la libpincache.la $(IBVERBS_LIBS)

check_PROGRAMS += tests/verbs/test_port_matching
TESTS += tests/verbs/test_port_matching
ASAN_TESTS += tests/verbs/test_port_matching
tests_verbs_test_port_matching_SOURCES = tests/verbs/test_port_matching.c \
    btl/verbs/address.c btl/verbs/ranking.c
tests_verbs_test_port_matching_CFLAGS = $(TEST_CFLAGS)
tests_verbs_test_port_matching_LDADD = util/libutil.la $(TEST_LIBS)

check_PROGRAMS += tests/verbs/test_access_rights
TESTS += tests/verbs/test_access_rights
tests_verbs_test_access_rights_SOURCES = tests/verbs/test_access_rights.c verbs/registrar.c
tests_verbs_test_access_rights_CFLAGS = $(TEST_CFLAGS) $(IBVERBS_CFLAGS)
tests_verbs_test_access_rights_LDADD = $(TEST_LIBS) $(IBVERBS_LIBS)

check_LTLIBRARIES += tests/verbs/libfake_device.la
tests_verbs_libfake_device_la_SOURCES = tests/verbs/fake_device.c tests/verbs/fake_device.h
tests_verbs_libfake_device_la_LDFLAGS = -avoid-version -rpath $(libdir)

# The remaining programs need a device, so guest.sh runs them in the Soft-RoCE guest.
check_PROGRAMS += tests/verbs/test_transport
tests_verbs_test_transport_SOURCES = tests/verbs/faults.c tests/verbs/invalid_input.c \
    tests/verbs/common.c tests/verbs/common.h tests/verbs/ports.c tests/verbs/raw_peer.c \
    tests/verbs/raw_peer.h tests/verbs/test_transport.c tests/verbs/traffic.c \
    tests/verbs/outages.c tests/verbs/validation.c
tests_verbs_test_transport_CFLAGS = $(TEST_CFLAGS)
tests_verbs_test_transport_LDADD = tests/verbs/libfake_device.la $(BTL_TEST_LIBS) \
    proc/libproc.la $(VERBS_LIBS) $(RDMACM_LIBS)
tests_verbs_test_transport_LDFLAGS = -no-install

check_PROGRAMS += tests/verbs/test_library
tests_verbs_test_library_SOURCES = tests/verbs/test_library.c
tests_verbs_test_library_CFLAGS = $(TEST_CFLAGS)
tests_verbs_test_library_LDADD = $(TEST_LIBS) $(VERBS_LIBS)
tests_verbs_test_library_LDFLAGS = -no-install

check_PROGRAMS += tests/verbs/example-registrar tests/verbs/example-datagram \
    tests/verbs/example-shared-queue tests/verbs/example-client-server
tests_verbs_example_registrar_SOURCES = contrib/examples/verbs-registrar.c
tests_verbs_example_registrar_LDADD = $(VERBS_LIBS)
tests_verbs_example_registrar_LDFLAGS = -no-install
tests_verbs_example_datagram_SOURCES = contrib/examples/verbs-datagram.c
tests_verbs_example_datagram_LDADD = $(VERBS_LIBS)
tests_verbs_example_datagram_LDFLAGS = -no-install
tests_verbs_example_shared_queue_SOURCES = contrib/examples/verbs-shared-queue.c
tests_verbs_example_shared_queue_LDADD = $(VERBS_LIBS)
tests_verbs_example_shared_queue_LDFLAGS = -no-install
tests_verbs_example_client_server_SOURCES = contrib/examples/verbs-client-server.c
tests_verbs_example_client_server_LDADD = $(VERBS_LIBS) $(RDMACM_LIBS)
tests_verbs_example_client_server_LDFLAGS = -no-install

TESTS += tests/verbs/guest.sh

# The guests' tests that are too slow for `make check`. They run one at a time.
check-guests: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_LTLIBRARIES) $(check_PROGRAMS)
	$(srcdir)/tests/verbs/guest.sh --slow
	$(srcdir)/tests/verbs/iwarp.sh
	test ! -e tests/verbs/stripe || $(srcdir)/tests/verbs/roce_hosts.sh

LONG_CHECKS += check-long-verbs
check-long-verbs: tests/verbs/test_transport tests/btl/test_btl
	$(srcdir)/tests/verbs/guest.sh --long

EXTRA_PROGRAMS += tests/verbs/bench_instructions
CLEANFILES += tests/verbs/bench_instructions tests/verbs/callgrind.out tests/verbs/mpi-bench-ucx
tests_verbs_bench_instructions_SOURCES = tests/verbs/bench_instructions.c \
    tests/verbs/raw_peer.c tests/verbs/raw_peer.h
tests_verbs_bench_instructions_CFLAGS = $(AM_CFLAGS)
tests_verbs_bench_instructions_LDADD = libpincache-btl.la proc/libproc.la $(VERBS_LIBS)
tests_verbs_bench_instructions_LDFLAGS = -no-install
BENCHES += bench-verbs-cost
bench-verbs-cost: tests/verbs/bench_instructions tests/verbs/libfake_device.la
	$(srcdir)/tests/verbs/bench.sh cost

if HAVE_OPENMPI
UCX_MPI = $(NEW_UCX)
BENCHES += bench-verbs
bench-verbs: $(mca_LTLIBRARIES) tests/bench/mpi-bench
	UCX_MPI=$(UCX_MPI) $(srcdir)/tests/verbs/bench.sh mpi

check_PROGRAMS += tests/verbs/stripe
tests_verbs_stripe_CFLAGS = $(MPI_TEST_CFLAGS)
tests_verbs_stripe_LDADD = $(MPI_TEST_LIBS)

check_PROGRAMS += tests/verbs/exchange
tests_verbs_exchange_CFLAGS = $(MPI_TEST_CFLAGS)
tests_verbs_exchange_LDADD = $(MPI_TEST_LIBS)

LONG_CHECKS += check-long-verbs-mpi
check-long-verbs-mpi: tests/verbs/libfake_device.la mpi-programs
	$(srcdir)/tests/verbs/mpi.sh --long
endif
endif
