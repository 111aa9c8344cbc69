# Compares pincache with other caches. CACHE_BENCH_FLAGS selects rows and caches; -h lists them.
check_PROGRAMS += tests/bench/cache-bench
tests_bench_cache_bench_SOURCES = tests/bench/cache.h tests/bench/cache_main.c \
    tests/bench/cache_measure.c tests/bench/cache_rows.c tests/bench/memory_kinds.c \
    tests/bench/memory_kinds.h
tests_bench_cache_bench_LDADD = $(ADAPTER_LIBS) tests/support/libsupport.la -lm
EXTRA_tests_bench_cache_bench_DEPENDENCIES = $(ADAPTER_MODULES)

BENCHES += bench-cache
CLEANFILES += cache-bench.tsv
bench-cache: tests/bench/cache-bench
	tests/bench/cache-bench -o cache-bench.tsv $(CACHE_BENCH_FLAGS)

# A hit on each kind of shared and file memory, beside a real pin of it.
if HAVE_ORACLE
check_PROGRAMS += tests/bench/pin-bench
tests_bench_pin_bench_SOURCES = tests/bench/pins.c tests/bench/memory_kinds.c \
    tests/invalidation/oracle.c tests/invalidation/device_uring.c
tests_bench_pin_bench_CFLAGS = $(AM_CFLAGS) $(ORACLE_CFLAGS)
tests_bench_pin_bench_LDADD = tests/support/libsupport.la libpincache.la $(ORACLE_LIBS)

BENCHES += bench-pins
bench-pins: tests/bench/pin-bench
	tests/bench/pin-bench
endif

check_PROGRAMS += tests/bench/btl-bench
tests_bench_btl_bench_SOURCES = tests/bench/btl.c
tests_bench_btl_bench_LDADD = tests/support/libsupport.la \
    proc/libproc.la libpincache-btl.la libpincache.la

BENCHES += bench-btl
bench-btl: tests/bench/btl-bench
	tests/bench/btl-bench

# MPI over the tcp transport beside btl/tcp. MPI_BENCH_FLAGS selects rows; -h lists them.
EXTRA_DIST += tests/bench/mpi.py
if HAVE_OPENMPI
check_PROGRAMS += tests/bench/mpi-bench
tests_bench_mpi_bench_SOURCES = tests/bench/mpi.c
tests_bench_mpi_bench_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_bench_mpi_bench_LDADD = tests/support/libsupport.la $(MPI_LIBS)

BENCHES += bench-mpi
bench-mpi: all tests/bench/mpi-bench
	$(srcdir)/tests/bench/mpi.py $(MPI_BENCH_FLAGS)
endif

# MPI windows beside Open MPI's one-sided components. WINDOWS_BENCH_FLAGS selects rows; -h lists them.
EXTRA_DIST += tests/bench/windows.py tests/bench/windows.sh
if HAVE_OPENMPI
check_PROGRAMS += tests/bench/windows-bench
tests_bench_windows_bench_SOURCES = tests/bench/windows.c
tests_bench_windows_bench_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_bench_windows_bench_LDADD = tests/support/libsupport.la $(MPI_LIBS)

BENCHES += bench-windows bench-windows-verbs
bench-windows: all tests/bench/windows-bench
	$(srcdir)/tests/bench/windows.sh $(WINDOWS_BENCH_FLAGS)

# UCX_MPI is the prefix of another Open MPI whose osc/ucx is the reference, as for tests/verbs/bench.sh.
CLEANFILES += tests/bench/windows-bench-ucx
bench-windows-verbs: all tests/bench/windows-bench
	test -z "$$UCX_MPI" || OMPI_CC="$(CC)" "$$UCX_MPI/bin/mpicc" $(AM_CPPFLAGS) $(AM_CFLAGS) -O2 \
	    -o tests/bench/windows-bench-ucx $(srcdir)/tests/bench/windows.c \
	    $(srcdir)/tests/support/clock.c
	SOFTROCE_SECONDS=3000 $(srcdir)/tests/softroce $(srcdir)/tests/bench/windows.sh \
	    $${UCX_MPI:+--ucx-mpi "$$UCX_MPI"} $(WINDOWS_BENCH_FLAGS)
endif
