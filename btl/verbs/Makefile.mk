if HAVE_VERBS
libpincache_btl_la_CPPFLAGS += $(IBVERBS_CFLAGS) $(RDMACM_CFLAGS) $(NL_ROUTE_CFLAGS)
libpincache_btl_la_LIBADD += libpincache-verbs.la $(IBVERBS_LIBS) $(RDMACM_LIBS) $(NL_ROUTE_LIBS)
LINT_CPPFLAGS += $(NL_ROUTE_CFLAGS)
libpincache_btl_la_SOURCES += btl/verbs/address.c btl/verbs/address.h btl/verbs/buffers.c \
    btl/verbs/buffers.h btl/verbs/chain.h btl/verbs/cm/datagram.c btl/verbs/cm/datagram.h \
    btl/verbs/cm/method.h btl/verbs/cm/method_table.c btl/verbs/cm/method_table.h \
    btl/verbs/cm/private_data.c btl/verbs/cm/private_data.h btl/verbs/cm/rdmacm.c \
    btl/verbs/cm/resume.c btl/verbs/cm/resume.h btl/verbs/replay.c btl/verbs/replay.h \
    btl/verbs/cm/liveness.c btl/verbs/cm/liveness.h \
    btl/verbs/ranking.c btl/verbs/ranking.h \
    btl/verbs/cm/ud.c btl/verbs/connection.c btl/verbs/connection.h btl/verbs/control.c \
    btl/verbs/control.h btl/verbs/cq.c btl/verbs/cq.h btl/verbs/device.c btl/verbs/device.h \
    btl/verbs/eager_rdma.c btl/verbs/eager_rdma.h btl/verbs/events.c btl/verbs/events.h \
    btl/verbs/gateway.c btl/verbs/gateway.h btl/verbs/gid.c btl/verbs/gid.h btl/verbs/lifecycle.c \
    btl/verbs/lifecycle.h btl/verbs/module.c btl/verbs/module.h btl/verbs/poll.c btl/verbs/poll.h \
    btl/verbs/port.h btl/verbs/port_list.c btl/verbs/port_list.h btl/verbs/queue_pair.c \
    btl/verbs/queue_pair.h btl/verbs/receive.c btl/verbs/receive.h btl/verbs/receive_queue.c \
    btl/verbs/receive_queue.h btl/verbs/rma.c btl/verbs/rma.h btl/verbs/send.c btl/verbs/send.h \
    btl/verbs/send_queue.c btl/verbs/send_queue.h btl/verbs/shared_queue.c \
    btl/verbs/shared_queue.h btl/verbs/transport.c btl/verbs/wire.h
else
libpincache_btl_la_SOURCES += btl/verbs/transport_none.c
endif
