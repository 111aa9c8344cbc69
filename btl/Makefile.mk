pkginclude_HEADERS += include/pincache/btl.h

lib_LTLIBRARIES += libpincache-btl.la
libpincache_btl_la_CPPFLAGS = $(AM_CPPFLAGS) $(URING_CFLAGS)
libpincache_btl_la_CFLAGS = $(AM_CFLAGS) -fno-semantic-interposition -fno-plt \
    -ftls-model=initial-exec -fexceptions
libpincache_btl_la_LIBADD = btl/libcore.la proc/libproc.la util/libutil.la libpincache.la \
    $(EV_LIBS) $(URING_LIBS)
# nodelete: libev keeps a pointer to the allocator in btl/loop_allocator.c.
libpincache_btl_la_LDFLAGS = -version-info 1:0:0 -no-undefined -Wl,-z,now -Wl,-z,nodelete \
    -Wl,-Bsymbolic-functions -Wl,--version-script=$(srcdir)/btl/libpincache-btl.map
EXTRA_libpincache_btl_la_DEPENDENCIES = btl/libpincache-btl.map
EXTRA_DIST += btl/libpincache-btl.map

# Each transport's Makefile.mk adds its sources.
libpincache_btl_la_SOURCES =

# The core is a separate archive so that tests/btl/test_core can link it with a mock transport.
noinst_LTLIBRARIES += btl/libcore.la
btl_libcore_la_CFLAGS = $(libpincache_btl_la_CFLAGS)
btl_libcore_la_SOURCES = btl/access_check.c btl/access_check.h btl/async_progress.c \
    btl/async_progress.h btl/btl.c btl/btl.h btl/close.c btl/close.h btl/connect.c btl/connect.h \
    btl/connection.h btl/connection_state.c btl/connection_state.h btl/default_cache.c \
    btl/endpoint.c btl/endpoint.h btl/failure_queue.c btl/failure_queue.h btl/flow_control.h \
    btl/flush_timer.c btl/handlers.c btl/handlers.h \
    btl/handshake.c btl/handshake.h btl/keepalive.c btl/keepalive.h btl/lock.c \
    btl/lock.h btl/loop_allocator.c btl/loop_allocator.h \
    btl/message.c btl/message.h btl/module.c btl/module.h btl/module_cache.c \
    btl/module_cache.h btl/module_state.h btl/op.h btl/op_pool.c btl/op_pool.h btl/pairing.c \
    btl/pairing.h btl/progress.c btl/progress.h btl/progress_thread.c btl/progress_thread.h \
    btl/receive_queue.c btl/receive_queue.h btl/registration.c btl/registration.h \
    btl/send_queue.c btl/send_queue.h btl/start.c btl/statistics.c btl/statistics.h \
    btl/transfer.c btl/transport.h btl/transport_select.c \
    btl/transport_select.h btl/validate.h
