EXTRA_DIST += tests/windows/helpers.sh tests/windows/tcp.sh tests/windows/threads.sh \
    tests/windows/guest.sh tests/windows/long.sh tests/windows/applications.sh \
    tests/windows/water.nw tests/support/fetch-debian-source
CLEANFILES += tests/windows/armci-mpi.tar tests/windows/open-coarrays.tar

if HAVE_OPENMPI
TESTS += tests/windows/tcp.sh tests/windows/threads.sh
SANITIZED_MPI_TESTS += tests/windows/threads.sh
SANITIZED_MPI_PREREQUISITES += $(mca_LTLIBRARIES) tests/windows/model_threads

check_LTLIBRARIES += tests/windows/libwindows.la
tests_windows_libwindows_la_SOURCES = tests/windows/elements.c tests/windows/elements.h \
    tests/windows/fixture.c tests/windows/fixture.h tests/windows/layouts.c \
    tests/windows/layouts.h tests/windows/model_plan.c tests/windows/model_plan.h \
    tests/windows/random.h
tests_windows_libwindows_la_CFLAGS = $(MPI_TEST_CFLAGS)
WINDOW_TEST_LIBS = tests/windows/libwindows.la tests/support/libsupport.la $(MPI_TEST_LIBS)

WINDOW_TEST_BINARIES = tests/windows/dynamic tests/windows/epochs tests/windows/memory \
    tests/windows/model tests/windows/model_threads tests/windows/operations \
    tests/windows/startup
check_PROGRAMS += $(WINDOW_TEST_BINARIES)
tests_windows_dynamic_CFLAGS = $(MPI_TEST_CFLAGS)
tests_windows_dynamic_LDADD = $(WINDOW_TEST_LIBS)
tests_windows_epochs_CFLAGS = $(MPI_TEST_CFLAGS)
tests_windows_epochs_LDADD = $(WINDOW_TEST_LIBS)
tests_windows_memory_CFLAGS = $(MPI_TEST_CFLAGS)
tests_windows_memory_LDADD = $(WINDOW_TEST_LIBS)
tests_windows_model_CFLAGS = $(MPI_TEST_CFLAGS)
tests_windows_model_LDADD = $(WINDOW_TEST_LIBS)
tests_windows_model_threads_SOURCES = tests/windows/model.c
tests_windows_model_threads_CFLAGS = $(MPI_TEST_CFLAGS) -DMODEL_THREAD_COUNT=3
tests_windows_model_threads_LDADD = $(WINDOW_TEST_LIBS)
tests_windows_operations_CFLAGS = $(MPI_TEST_CFLAGS)
tests_windows_operations_LDADD = $(WINDOW_TEST_LIBS)
tests_windows_startup_CFLAGS = $(MPI_TEST_CFLAGS)
tests_windows_startup_LDADD = $(MPI_LIBS)

# Builds every program that the scripts run.
window-programs: $(mca_LTLIBRARIES) $(WINDOW_TEST_BINARIES)

LONG_CHECKS += check-long-windows check-long-windows-applications
check-long-windows: window-programs
	$(srcdir)/tests/windows/long.sh
	SOFTROCE_KERNEL=stable $(srcdir)/tests/windows/guest.sh
	SOFTROCE_KERNEL=iwarp $(srcdir)/tests/windows/guest.sh
check-long-windows-applications: window-programs
	$(srcdir)/tests/windows/applications.sh
endif
