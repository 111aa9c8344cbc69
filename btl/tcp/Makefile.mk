libpincache_btl_la_SOURCES += btl/tcp/address.h btl/tcp/close_on_fork.c btl/tcp/close_on_fork.h \
    btl/tcp/connect.c btl/tcp/connect.h btl/tcp/connection.c btl/tcp/connection.h \
    btl/tcp/interfaces.c btl/tcp/interfaces.h btl/tcp/keys.c btl/tcp/keys.h btl/tcp/listen.c \
    btl/tcp/listen.h btl/tcp/receive.c btl/tcp/receive.h btl/tcp/receive_buffer.c \
    btl/tcp/receive_buffer.h btl/tcp/request.c btl/tcp/request.h btl/tcp/response.c \
    btl/tcp/response.h btl/tcp/route.c btl/tcp/route.h btl/tcp/self.c btl/tcp/self.h \
    btl/tcp/send.c btl/tcp/send.h btl/tcp/socket.c btl/tcp/socket.h \
    btl/tcp/links.c btl/tcp/links.h btl/tcp/poll_entry.h \
    btl/tcp/process_probe.c btl/tcp/process_probe.h \
    btl/tcp/socket_io.h btl/tcp/stripe_receive.c btl/tcp/stripe_receive.h \
    btl/tcp/stripe_send.c btl/tcp/stripe_send.h btl/tcp/transport.c \
    btl/tcp/uring.h btl/tcp/wire.c btl/tcp/wire.h

if HAVE_IO_URING
libpincache_btl_la_SOURCES += btl/tcp/uring.c
else
libpincache_btl_la_SOURCES += btl/tcp/uring_none.c
endif
