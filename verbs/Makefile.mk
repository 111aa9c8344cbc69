EXTRA_DIST += verbs/libpincache-verbs.map

if HAVE_VERBS
pkginclude_HEADERS += include/pincache/verbs.h

lib_LTLIBRARIES += libpincache-verbs.la
libpincache_verbs_la_SOURCES = verbs/group.c verbs/pool.c verbs/registrar.c \
    verbs/registrar.h verbs/srq.c
libpincache_verbs_la_CFLAGS = $(AM_CFLAGS) $(IBVERBS_CFLAGS)
libpincache_verbs_la_LIBADD = libpincache.la $(IBVERBS_LIBS)
libpincache_verbs_la_LDFLAGS = -version-info 1:0:0 -no-undefined \
    -Wl,--version-script=$(srcdir)/verbs/libpincache-verbs.map
EXTRA_libpincache_verbs_la_DEPENDENCIES = verbs/libpincache-verbs.map
endif
