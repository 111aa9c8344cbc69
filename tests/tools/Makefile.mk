TESTS += tests/tools/tool.py
EXTRA_DIST += tests/tools/tool.py

check_LTLIBRARIES += tests/tools/disable_monitors.la
tests_tools_disable_monitors_la_LDFLAGS = -module -avoid-version -rpath /nowhere
tests_tools_disable_monitors_la_SOURCES = tests/tools/disable_monitors.c

EXTRA_DIST += tests/tools/report.py tests/tools/version1.jsonl tests/tools/check.sh \
    tests/tools/deployment.sh
if HAVE_YAJL
TESTS += tests/tools/report.py
endif

if HAVE_OPENMPI
TESTS += tests/tools/check.sh
check_LTLIBRARIES += tests/tools/inject_fault.la
tests_tools_inject_fault_la_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tests_tools_inject_fault_la_LDFLAGS = $(TEST_MODULE_LDFLAGS)
tests_tools_inject_fault_la_LIBADD = $(MPI_LIBS)

check-deployment:
	$(srcdir)/tests/tools/deployment.sh
endif
