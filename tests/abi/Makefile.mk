EXTRA_DIST += tests/abi/compare_headers.py tests/abi/conda.sh tests/abi/headers.sh \
    tests/abi/probes.sh tests/abi/real_headers.h

if HAVE_OPENMPI
TESTS += tests/abi/probes.sh

check_PROGRAMS += tests/abi/run_probes
tests_abi_run_probes_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_abi_run_probes_LDADD = $(MPI_LIBS)

check_LTLIBRARIES += tests/abi/other_build.la
tests_abi_other_build_la_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_abi_other_build_la_LDFLAGS = $(TEST_MODULE_LDFLAGS)

# The quick suites that run Open MPI. workloads.sh is left out: its programs link Debian's Open MPI.
QUICK_MPI_TESTS = $(MPI_SHELL_TESTS:tests/mpi/workloads.sh=) tests/windows/tcp.sh \
    tests/windows/threads.sh tests/mpi/vtable tests/abi/probes.sh
check-mpi: mpi-programs window-programs tests/abi/run_probes tests/abi/other_build.la
	$(MAKE) $(AM_MAKEFLAGS) check-TESTS check_PROGRAMS= check_LTLIBRARIES= \
	    TESTS="$(QUICK_MPI_TESTS)"

LONG_CHECKS += check-long-conda
check-long-conda:
	$(srcdir)/tests/abi/conda.sh 4.1 conda-4.1
endif
