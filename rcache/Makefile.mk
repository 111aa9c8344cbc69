pkginclude_HEADERS += include/pincache/error.h include/pincache/hit.h include/pincache/rcache.h \
    include/pincache/settings.h include/pincache/stats.h include/pincache/thread.h \
    include/pincache/version.h

# -Bsymbolic: the library must not use the thread state of a copy that has another version.
lib_LTLIBRARIES += libpincache.la
libpincache_la_LIBADD = util/libutil.la
libpincache_la_LDFLAGS = -version-info 1:0:0 -no-undefined -Wl,-Bsymbolic -Wl,-z,now \
    -Wl,--version-script=$(srcdir)/rcache/libpincache.map
EXTRA_libpincache_la_DEPENDENCIES = rcache/libpincache.map
EXTRA_DIST += rcache/libpincache.map

# No SLP vectorization: on a miss, a wide load of fields that were just stored separately stalls.
libpincache_la_CFLAGS = $(AM_CFLAGS) -fno-semantic-interposition -fno-tree-slp-vectorize

libpincache_la_SOURCES = rcache/acquire.c rcache/cache.c rcache/cache.h rcache/entry.h \
    rcache/evict.c rcache/evict.h rcache/growth.c rcache/growth.h rcache/index.c rcache/index.h \
    rcache/invalidate.c rcache/invalidate.h rcache/lookup_table.c rcache/lookup_table.h \
    rcache/lru.c rcache/lru.h rcache/merge.c rcache/merge.h rcache/miss.c rcache/miss.h \
    rcache/open.c rcache/pin.c rcache/pin.h rcache/region.c rcache/region_lifecycle.c \
    rcache/region_lifecycle.h rcache/region_state.h rcache/release.c rcache/release.h \
    rcache/request.c rcache/request.h rcache/revoke.c rcache/revoke.h rcache/slab.c rcache/slab.h \
    rcache/standalone_region.h rcache/startup.c rcache/startup.h rcache/stats.c rcache/stats.h \
    rcache/thread_counters.c rcache/thread_counters.h rcache/unpin.c rcache/unpin.h \
    rcache/unpin_thread.c rcache/unpin_thread.h
libpincache_la_SOURCES += rcache/validate.c rcache/validate.h

# The calls for data movers.
pkginclude_HEADERS += include/pincache/mover.h
libpincache_la_SOURCES += rcache/promise.c rcache/publication.c rcache/publication_queue.c \
    rcache/publication_queue.h rcache/vector.c rcache/worker.c rcache/worker.h

libpincache_la_SOURCES += rcache/fork.c rcache/fork.h rcache/lock.h rcache/race_detector.h

# Settings and statistics.
libpincache_la_SOURCES += rcache/advice.c rcache/advice.h rcache/counters.c rcache/report.c \
    rcache/report.h rcache/settings.c rcache/settings.h
libpincache_la_SOURCES += rcache/miss_profile.c rcache/miss_profile.h rcache/record.c \
    rcache/record.h rcache/reporter.c rcache/reporter.h rcache/savings.c rcache/savings.h

# Several copies in one process; rcache/copies/forward.c explains. The list of the public calls
# comes from the version script, whose only variable is the thread state.
libpincache_la_SOURCES += rcache/copies/note.h rcache/copies/own_names.h
libpincache_la_CPPFLAGS = $(AM_CPPFLAGS) -include $(srcdir)/rcache/copies/own_names.h
if FORWARD_CALLS
libpincache_la_SOURCES += rcache/copies/entry_points.S rcache/copies/forward.c
libpincache_la_CPPFLAGS += -DPC_FORWARDS_CALLS
libpincache_la_CFLAGS += -fvisibility=hidden
endif
CLEANFILES += rcache/copies/public_calls.inc
$(libpincache_la_OBJECTS): rcache/copies/public_calls.inc
rcache/copies/public_calls.inc: rcache/libpincache.map
	$(AM_V_GEN)$(MKDIR_P) $(@D) && sed -n -e /pincache_hit_thread_state/d \
	    -e 's/^ *\(pincache_[a-z0-9_]*\);$$/PC_PUBLIC_CALL(\1)/p' \
	    $(srcdir)/rcache/libpincache.map >$@
