check_PROGRAMS += tests/proc/test_proc
TESTS += tests/proc/test_proc
ASAN_TESTS += tests/proc/test_proc
TSAN_TESTS += tests/proc/test_proc
tests_proc_test_proc_CFLAGS = $(TEST_CFLAGS)
tests_proc_test_proc_LDADD = proc/libproc.la $(TEST_LIBS)
