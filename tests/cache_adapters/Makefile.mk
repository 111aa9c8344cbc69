ADAPTER_CPPFLAGS = -DADAPTER_DIRECTORY='"$(abs_builddir)/tests/cache_adapters/.libs"'
COMPONENT_PATH_CPPFLAGS = \
    -DCOMPONENT_PATH='"$(abs_builddir)/openmpi/.libs:SYSTEM_DEFAULT"'
LINT_CPPFLAGS += $(ADAPTER_CPPFLAGS) $(COMPONENT_PATH_CPPFLAGS) -DCOMPONENT='"grdma"' \
    -DWITH_LIBFABRIC

check_LTLIBRARIES += tests/cache_adapters/libcaches.la $(ADAPTER_MODULES)
tests_cache_adapters_libcaches_la_SOURCES = tests/cache_adapters/caches.c \
    tests/cache_adapters/caches.h tests/cache_adapters/adapter.h
tests_cache_adapters_libcaches_la_CPPFLAGS = $(AM_CPPFLAGS) $(ADAPTER_CPPFLAGS)
ADAPTER_LIBS = tests/cache_adapters/libcaches.la

# Without -rpath, libtool builds no shared object for a library that is never installed.
TEST_MODULE_LDFLAGS = -module -avoid-version -shared -rpath $(abs_builddir)/tests

ADAPTER_MODULES = tests/cache_adapters/pincache.la
tests_cache_adapters_pincache_la_SOURCES = tests/cache_adapters/pincache.c
tests_cache_adapters_pincache_la_LDFLAGS = $(TEST_MODULE_LDFLAGS)
tests_cache_adapters_pincache_la_LIBADD = libpincache.la

if HAVE_UCX
ADAPTER_MODULES += tests/cache_adapters/ucx.la
tests_cache_adapters_ucx_la_SOURCES = tests/cache_adapters/ucx.c
tests_cache_adapters_ucx_la_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CFLAGS)
tests_cache_adapters_ucx_la_LDFLAGS = $(TEST_MODULE_LDFLAGS)
tests_cache_adapters_ucx_la_LIBADD = $(UCX_LIBS)
endif

if HAVE_NEW_UCX
ADAPTER_MODULES += tests/cache_adapters/newucx.la
tests_cache_adapters_newucx_la_SOURCES = tests/cache_adapters/ucx.c
tests_cache_adapters_newucx_la_CPPFLAGS = $(AM_CPPFLAGS) -isystem $(NEW_UCX)/include
tests_cache_adapters_newucx_la_LDFLAGS = $(TEST_MODULE_LDFLAGS) -R $(NEW_UCX)/lib
tests_cache_adapters_newucx_la_LIBADD = -L$(NEW_UCX)/lib -lucs -lucm
endif

if HAVE_LIBFABRIC
tests_cache_adapters_libcaches_la_SOURCES += tests/cache_adapters/libfabric.c
tests_cache_adapters_libcaches_la_CPPFLAGS += -DWITH_LIBFABRIC
ADAPTER_LIBS += -l:libfabric.a -latomic
endif

if HAVE_OPENMPI
ADAPTER_MODULES += tests/cache_adapters/grdma.la tests/cache_adapters/mca.la
RCACHE_MODULE_CPPFLAGS = $(AM_CPPFLAGS) $(OPENMPI_CPPFLAGS) $(COMPONENT_PATH_CPPFLAGS)

tests_cache_adapters_grdma_la_SOURCES = tests/cache_adapters/mca_rcache.c
tests_cache_adapters_grdma_la_CPPFLAGS = $(RCACHE_MODULE_CPPFLAGS) -DCOMPONENT='"grdma"'
tests_cache_adapters_grdma_la_LDFLAGS = $(TEST_MODULE_LDFLAGS)
tests_cache_adapters_grdma_la_LIBADD = $(OPENMPI_LIBS)

tests_cache_adapters_mca_la_SOURCES = tests/cache_adapters/mca_rcache.c
tests_cache_adapters_mca_la_CPPFLAGS = $(RCACHE_MODULE_CPPFLAGS) -DCOMPONENT='"pincache"'
tests_cache_adapters_mca_la_LDFLAGS = $(TEST_MODULE_LDFLAGS)
tests_cache_adapters_mca_la_LIBADD = $(OPENMPI_LIBS)
EXTRA_tests_cache_adapters_mca_la_DEPENDENCIES = openmpi/mca_rcache_pincache.la
endif
