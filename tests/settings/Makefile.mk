SETTINGS_TESTS = tests/settings/values tests/settings/environment tests/settings/report \
    tests/settings/utilities tests/settings/static_link
SETTINGS_TESTS += tests/settings/measurements
check_PROGRAMS += $(SETTINGS_TESTS)
TESTS += $(SETTINGS_TESTS)
ASAN_TESTS += $(SETTINGS_TESTS)

# The tests also call system_info.c and units.c, whose symbols libpincache does not export.
check_LTLIBRARIES += tests/settings/libcapture.la
tests_settings_libcapture_la_SOURCES = tests/settings/stderr_capture.c \
    tests/settings/stderr_capture.h util/system_info.c util/units.c
tests_settings_libcapture_la_CFLAGS = $(TEST_CFLAGS)

tests_settings_values_CFLAGS = $(TEST_CFLAGS)
tests_settings_values_LDADD = tests/settings/libcapture.la $(TEST_LIBS)
tests_settings_environment_CFLAGS = $(TEST_CFLAGS)
tests_settings_environment_LDADD = tests/settings/libcapture.la $(TEST_LIBS)
tests_settings_measurements_CFLAGS = $(TEST_CFLAGS)
tests_settings_measurements_LDADD = tests/settings/libcapture.la $(TEST_LIBS)
tests_settings_report_CFLAGS = $(TEST_CFLAGS)
tests_settings_report_LDADD = tests/settings/libcapture.la $(TEST_LIBS)
tests_settings_utilities_CFLAGS = $(TEST_CFLAGS)
tests_settings_utilities_LDFLAGS = -Wl,--wrap=getauxval
tests_settings_utilities_LDADD = tests/settings/libcapture.la util/libutil.la $(TEST_LIBS)
tests_settings_static_link_SOURCES = tests/settings/static_link.c btl/settings.c rcache/settings.c \
    util/error.c util/lock.c util/output.c util/process.c util/setting_value.c util/settings.c \
    util/system_info.c util/units.c
tests_settings_static_link_CFLAGS = $(TEST_CFLAGS)
tests_settings_static_link_LDADD = util/libutil.la $(TEST_LIBS)
