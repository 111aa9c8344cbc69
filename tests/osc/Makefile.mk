check_PROGRAMS += tests/osc/test_osc
TESTS += tests/osc/test_osc
ASAN_TESTS += tests/osc/test_osc
TSAN_TESTS += tests/osc/test_osc

tests_osc_test_osc_SOURCES = tests/osc/epochs.c tests/osc/job.c tests/osc/job.h tests/osc/model.c \
    tests/osc/reductions.c tests/osc/test_osc.c tests/osc/windows.c
tests_osc_test_osc_CFLAGS = $(TEST_CFLAGS)
tests_osc_test_osc_LDFLAGS = \
    -Wl,--wrap=pincache_btl_send,--wrap=pincache_btl_register,--wrap=process_vm_readv
tests_osc_test_osc_LDADD = openmpi/osc/protocol/libprotocol.la tests/support/libnode.la \
    libpincache-btl.la $(TEST_LIBS)
