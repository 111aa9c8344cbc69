MPI_SHELL_TESTS = tests/mpi/loading.sh tests/mpi/cache.sh tests/mpi/calls.sh \
    tests/mpi/slow_peers.sh tests/mpi/workloads.sh tests/mpi/hosts.sh
MPI_SHELL_TESTS += tests/mpi/policy.sh tests/mpi/statistics.sh
EXTRA_DIST += tests/loopback tests/mpi/launch tests/mpi/remote-shell tests/mpi/common.sh \
    tests/mpi/cluster.sh $(MPI_SHELL_TESTS) tests/mpi/long.sh tests/mpi/applications.sh \
    tests/mpi/melt.lammps tests/mpi/debian13.sh tests/mpi/verbs_hosts.sh tests/mpi/mpi4py.sh
CLEANFILES += tests/mpi/mpi4py.tar

if HAVE_OPENMPI
TESTS += tests/mpi/vtable $(MPI_SHELL_TESTS)

check_LTLIBRARIES += tests/mpi/libharness.la
tests_mpi_libharness_la_SOURCES = tests/mpi/harness.c tests/mpi/harness.h
tests_mpi_libharness_la_CFLAGS = $(MPI_TEST_CFLAGS)
MPI_TEST_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
MPI_TEST_LIBS = tests/mpi/libharness.la $(MPI_LIBS)

MPI_TEST_BINARIES = tests/mpi/btl_vtable tests/mpi/slow_peers tests/mpi/device \
    tests/mpi/collectives tests/mpi/faults tests/mpi/footprint tests/mpi/messages \
    tests/mpi/reuse tests/mpi/sessions tests/mpi/spawn tests/mpi/threads tests/mpi/variables \
    tests/mpi/vtable tests/mpi/windows
MPI_TEST_BINARIES += tests/mpi/routes
check_PROGRAMS += $(MPI_TEST_BINARIES)
tests_mpi_routes_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_routes_LDADD = $(MPI_TEST_LIBS)
tests_mpi_collectives_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_collectives_LDADD = $(MPI_TEST_LIBS)
tests_mpi_faults_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_faults_LDADD = $(MPI_TEST_LIBS)
tests_mpi_footprint_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_footprint_LDADD = $(MPI_TEST_LIBS)
tests_mpi_messages_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_messages_LDADD = $(MPI_TEST_LIBS)
tests_mpi_reuse_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_reuse_LDADD = $(MPI_TEST_LIBS)
tests_mpi_slow_peers_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_slow_peers_LDADD = $(MPI_TEST_LIBS)
tests_mpi_spawn_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_spawn_LDADD = $(MPI_TEST_LIBS)
tests_mpi_threads_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_threads_LDADD = $(MPI_TEST_LIBS)
tests_mpi_variables_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_variables_LDADD = $(MPI_TEST_LIBS)
tests_mpi_windows_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_windows_LDADD = $(MPI_TEST_LIBS)
tests_mpi_sessions_CFLAGS = $(MPI_TEST_CFLAGS)
tests_mpi_sessions_LDADD = $(MPI_LIBS)
tests_mpi_btl_vtable_CFLAGS = $(AM_CFLAGS) $(OPENMPI_CPPFLAGS)
tests_mpi_btl_vtable_LDADD = $(MPI_TEST_LIBS) $(OPENMPI_LIBS)
tests_mpi_device_CFLAGS = $(AM_CFLAGS) $(OPENMPI_CPPFLAGS)
tests_mpi_device_LDADD = $(MPI_TEST_LIBS) $(OPENMPI_LIBS)
tests_mpi_vtable_SOURCES = tests/mpi/vtable.c openmpi/btl/cache.c
tests_mpi_vtable_CFLAGS = $(TEST_CFLAGS) $(OPENMPI_CPPFLAGS)
tests_mpi_vtable_LDADD = $(TEST_LIBS) $(OPENMPI_LIBS)

# libtool builds a shared object only if it is given -rpath.
check_LTLIBRARIES += tests/mpi/fake_version.la
tests_mpi_fake_version_la_LDFLAGS = -module -avoid-version -rpath $(libdir)

# Builds every program that the scripts run.
mpi-programs: $(mca_LTLIBRARIES) $(MPI_TEST_BINARIES) tests/mpi/fake_version.la

LONG_CHECKS += check-long-mpi check-long-openmpi5
check-long-mpi: mpi-programs
	$(srcdir)/tests/mpi/applications.sh
	$(srcdir)/tests/mpi/long.sh
	$(srcdir)/tests/mpi/verbs_hosts.sh
check-long-openmpi5: all mpi-programs
	$(srcdir)/tests/mpi/debian13.sh
endif
