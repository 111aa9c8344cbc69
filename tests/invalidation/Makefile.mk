PLUGIN_CPPFLAGS = -DPLUGIN='"$(abs_builddir)/tests/invalidation/.libs/plugin.so"'
LINT_CPPFLAGS += $(PLUGIN_CPPFLAGS)

INVALIDATION_CHECKS = tests/invalidation/default_monitors.sh tests/invalidation/component.sh \
    tests/invalidation/seccomp.sh tests/invalidation/allocators.sh \
    tests/invalidation/coexistence.sh tests/invalidation/valgrind_asan.sh \
    tests/invalidation/aarch64.sh tests/invalidation/guest.sh tests/invalidation/go_heap.sh
EXTRA_DIST += tests/invalidation/device_counting.c tests/invalidation/common.sh \
    tests/invalidation/go_heap.go $(INVALIDATION_CHECKS)

if HAVE_ORACLE
check_LTLIBRARIES += tests/invalidation/libscenarios.la tests/invalidation/plugin.la
tests_invalidation_libscenarios_la_SOURCES = tests/invalidation/device_uring.c \
    tests/invalidation/oracle.c tests/invalidation/oracle.h tests/invalidation/scenario_context.c \
    tests/invalidation/scenario_context.h tests/invalidation/scenario.c \
    tests/invalidation/scenario.h tests/invalidation/scenarios_advice.c \
    tests/invalidation/scenarios_fork.c tests/invalidation/scenarios_heap.c \
    tests/invalidation/scenarios_mapping.c tests/invalidation/scenarios_program.c \
    tests/invalidation/scenarios_race.c tests/invalidation/scenarios_shared.c
tests_invalidation_libscenarios_la_CPPFLAGS = $(AM_CPPFLAGS) $(ORACLE_CFLAGS) $(PLUGIN_CPPFLAGS)
EXTRA_tests_invalidation_libscenarios_la_DEPENDENCIES = tests/invalidation/plugin.la \
    $(ADAPTER_MODULES)
tests_invalidation_plugin_la_SOURCES = tests/invalidation/plugin.c
tests_invalidation_plugin_la_LDFLAGS = $(TEST_MODULE_LDFLAGS)
SCENARIO_LIBS = tests/invalidation/libscenarios.la tests/support/libsupport.la $(ADAPTER_LIBS) \
    $(ORACLE_LIBS)

# All except test_memory_usage load pincache with dlopen(), so that they can also run without it,
# or load it after another cache.
INVALIDATION_TOOLS = tests/invalidation/run_scenarios tests/invalidation/compare_caches \
    tests/invalidation/soak tests/invalidation/test_transparency \
    tests/invalidation/test_memory_usage tests/invalidation/seccomp_exec
check_PROGRAMS += $(INVALIDATION_TOOLS)
tests_invalidation_run_scenarios_LDADD = $(SCENARIO_LIBS)
tests_invalidation_compare_caches_LDADD = $(SCENARIO_LIBS)
tests_invalidation_soak_LDADD = $(SCENARIO_LIBS)
tests_invalidation_seccomp_exec_CPPFLAGS = $(AM_CPPFLAGS) $(ORACLE_CFLAGS)
tests_invalidation_seccomp_exec_SOURCES = tests/invalidation/seccomp_exec.c
tests_invalidation_seccomp_exec_LDADD = $(ORACLE_LIBS)

INVALIDATION_FIXTURE = tests/invalidation/fixture.c tests/invalidation/fixture.h
tests_invalidation_test_transparency_SOURCES = tests/invalidation/test_transparency.c \
    tests/invalidation/test_memory_calls.c tests/invalidation/test_process_lifecycle.c \
    $(INVALIDATION_FIXTURE)
tests_invalidation_test_transparency_CFLAGS = $(TEST_CFLAGS)
tests_invalidation_test_transparency_LDADD = $(SCENARIO_LIBS) tests/support/libsuite.la \
    $(CHECK_LIBS)
tests_invalidation_test_memory_usage_SOURCES = tests/invalidation/test_memory_usage.c \
    $(INVALIDATION_FIXTURE)
tests_invalidation_test_memory_usage_CFLAGS = $(TEST_CFLAGS)
tests_invalidation_test_memory_usage_LDFLAGS = -no-install
tests_invalidation_test_memory_usage_LDADD = $(SCENARIO_LIBS) $(TEST_LIBS)

TESTS += tests/invalidation/test_transparency tests/invalidation/test_memory_usage \
    $(INVALIDATION_CHECKS)
HEAVY_TESTS += tests/invalidation/guest.sh tests/invalidation/aarch64.sh \
    tests/invalidation/go_heap.sh

SOAK_SECONDS = 600
LONG_CHECKS += check-long-invalidation
check-long-invalidation: $(INVALIDATION_TOOLS)
	CK_RUN_CASE=loop tests/invalidation/test_memory_usage --long
	$(srcdir)/tests/invalidation/coexistence.sh --long
	$(srcdir)/tests/invalidation/guest.sh --long
	tests/invalidation/soak 60 mca
	nice -n 19 tests/invalidation/soak $(SOAK_SECONDS)
endif
