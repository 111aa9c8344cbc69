bin_PROGRAMS += tools/info/pincache-info
tools_info_pincache_info_SOURCES = tools/info/check.c tools/info/gpus.c tools/info/sections.h \
    tools/info/locked_memory.c tools/info/main.c tools/info/monitors.c \
    tools/info/ompi_info.c tools/info/ompi_info.h tools/info/openmpi.c \
    tools/info/output.c tools/info/output.h tools/info/loopback_check.c \
    tools/info/loopback_check.h tools/info/settings.c tools/info/transports.c
INFO_PATH_CPPFLAGS = -DMCADIR='"$(mcadir)"' -DPMIX_PREFIX='"$(PMIX_PREFIX)"' \
    -DPMIX_LIBDIR='"$(PMIX_LIBDIR)"'
tools_info_pincache_info_CPPFLAGS = $(AM_CPPFLAGS) $(INFO_PATH_CPPFLAGS)
tools_info_pincache_info_LDADD = util/libutil.la libpincache-btl.la libpincache.la
LINT_CPPFLAGS += $(INFO_PATH_CPPFLAGS)

# The object embeds mcadir. pincache.pc is regenerated when the prefix changes,
# and so triggers a rebuild.
tools/info/pincache_info-openmpi.$(OBJEXT): contrib/packaging/pincache.pc

if HAVE_OPENMPI
bin_PROGRAMS += tools/check/pincache-check
endif
tools_check_pincache_check_SOURCES = tools/check/atomics.c tools/check/findings.c \
    tools/check/findings.h tools/check/invalidation.c tools/check/main.c tools/check/messages.c \
    tools/check/outliers.c tools/check/outliers.h tools/check/output.c tools/check/output.h \
    tools/check/pattern.c tools/check/pattern.h tools/check/result.c tools/check/result.h \
    tools/check/ring.c tools/check/ring.h tools/check/speed.c tools/check/steps.h \
    tools/check/supervisor.c tools/check/supervisor.h tools/check/transport.c tools/check/windows.c
tools_check_pincache_check_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
tools_check_pincache_check_LDADD = util/libutil.la $(MPI_LIBS) -ldl

if HAVE_YAJL
bin_PROGRAMS += tools/report/pincache-report
endif
tools_report_pincache_report_SOURCES = tools/report/input.c tools/report/input.h \
    tools/report/json_output.c tools/report/main.c tools/report/memory.c tools/report/memory.h \
    tools/report/outliers.c tools/report/outliers.h tools/report/output.h tools/report/record.c \
    tools/report/record.h tools/report/summary.c tools/report/summary.h tools/report/text_output.c
tools_report_pincache_report_LDADD = util/libutil.la $(YAJL_LIBS)
