# Each component's sources have a directory. The components themselves are all built in
# openmpi/.libs, which the tests put on Open MPI's component path.
if HAVE_OPENMPI
COMPONENT_CPPFLAGS = $(AM_CPPFLAGS) $(OPENMPI_CPPFLAGS)
COMPONENT_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
# Open MPI loads with RTLD_GLOBAL, so --exclude-libs hides the symbols of the static libraries.
COMPONENT_LDFLAGS = -module -avoid-version -shared -Wl,-z,now -Wl,--exclude-libs,ALL
COMPONENT_LIBS = openmpi/libcomponent.la util/libutil.la libpincache.la $(OPAL_LIBS)

openmpiincludedir = $(pkgincludedir)/openmpi
openmpiinclude_HEADERS = openmpi/rcache_pincache.h

# Shared code. Each component links a private copy, with its own static variables.
noinst_LTLIBRARIES += openmpi/libcomponent.la
openmpi_libcomponent_la_SOURCES = openmpi/access_rights.h openmpi/btl_service.h \
    openmpi/ompi_compat.h openmpi/parameters.c openmpi/parameters.h
openmpi_libcomponent_la_SOURCES += openmpi/parameter_source.c openmpi/parameter_source.h
openmpi_libcomponent_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
openmpi_libcomponent_la_CFLAGS = $(COMPONENT_CFLAGS)

mca_LTLIBRARIES = openmpi/mca_rcache_pincache.la
openmpi_mca_rcache_pincache_la_SOURCES = openmpi/rcache/component.c openmpi/rcache/component.h \
    openmpi/rcache/counters.c openmpi/rcache/counters.h \
    openmpi/rcache/module.c openmpi/rcache/module.h
openmpi_mca_rcache_pincache_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
openmpi_mca_rcache_pincache_la_CFLAGS = $(COMPONENT_CFLAGS)
openmpi_mca_rcache_pincache_la_LDFLAGS = $(COMPONENT_LDFLAGS)
openmpi_mca_rcache_pincache_la_LIBADD = $(COMPONENT_LIBS)

mca_LTLIBRARIES += openmpi/mca_btl_pincache.la
openmpi_mca_btl_pincache_la_SOURCES = openmpi/btl/cache.c openmpi/btl/cache.h \
    openmpi/btl/site_parameters.c openmpi/btl/site_parameters.h \
    openmpi/btl/component.c openmpi/btl/component.h openmpi/btl/errors.c openmpi/btl/errors.h \
    openmpi/btl/lost_peers.c openmpi/btl/lost_peers.h openmpi/btl/module.c openmpi/btl/module.h \
    openmpi/btl/module_setup.c openmpi/btl/module_setup.h \
    openmpi/btl/peers.c openmpi/btl/peers.h \
    openmpi/btl/rdma.c openmpi/btl/rdma.h openmpi/btl/send.c openmpi/btl/send.h \
    openmpi/btl/stripes.c openmpi/btl/stripes.h
openmpi_mca_btl_pincache_la_SOURCES += openmpi/btl/fallback.c openmpi/btl/fallback.h \
    openmpi/btl/routes.c openmpi/btl/routes.h openmpi/btl/statistics.c openmpi/btl/statistics.h
openmpi_mca_btl_pincache_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
openmpi_mca_btl_pincache_la_CFLAGS = $(COMPONENT_CFLAGS)
# The component counts how often MPI Sessions have opened it, so it must stay loaded.
openmpi_mca_btl_pincache_la_LDFLAGS = $(COMPONENT_LDFLAGS) -Wl,-z,nodelete
openmpi_mca_btl_pincache_la_LIBADD = libpincache-btl.la $(COMPONENT_LIBS) -lmpi

mca_LTLIBRARIES += openmpi/mca_osc_pincache.la
openmpi_mca_osc_pincache_la_SOURCES = openmpi/osc/component.c openmpi/osc/component.h \
    openmpi/osc/datatype.c openmpi/osc/datatype.h openmpi/osc/device.c openmpi/osc/device.h \
    openmpi/osc/engine.c openmpi/osc/engine.h \
    openmpi/osc/flatten.c openmpi/osc/flatten.h openmpi/osc/info.c openmpi/osc/info.h \
    openmpi/osc/module.c openmpi/osc/module.h openmpi/osc/mpi_compat.h \
    openmpi/osc/operations.c openmpi/osc/operations.h openmpi/osc/peers.c openmpi/osc/peers.h \
    openmpi/osc/synchronization.c openmpi/osc/synchronization.h \
    openmpi/osc/window.c openmpi/osc/window.h
openmpi_mca_osc_pincache_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
openmpi_mca_osc_pincache_la_CFLAGS = $(COMPONENT_CFLAGS)
# A datatype can outlive the component, and has an attribute whose delete callback is in it.
openmpi_mca_osc_pincache_la_LDFLAGS = $(COMPONENT_LDFLAGS) -Wl,-z,nodelete
openmpi_mca_osc_pincache_la_LIBADD = openmpi/osc/protocol/libprotocol.la libpincache-btl.la \
    $(COMPONENT_LIBS) -lmpi

# libtool records mcadir at link time, so relink whenever configure may have changed it.
EXTRA_openmpi_mca_rcache_pincache_la_DEPENDENCIES = Makefile
EXTRA_openmpi_mca_btl_pincache_la_DEPENDENCIES = Makefile
EXTRA_openmpi_mca_osc_pincache_la_DEPENDENCIES = Makefile
endif
