# The one-sided protocol. It includes no Open MPI header, so it is built and tested without one.
noinst_LTLIBRARIES += openmpi/osc/protocol/libprotocol.la
openmpi_osc_protocol_libprotocol_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
openmpi_osc_protocol_libprotocol_la_SOURCES = \
    openmpi/osc/protocol/action.c openmpi/osc/protocol/action.h \
    openmpi/osc/protocol/active_target.c openmpi/osc/protocol/attachments.c \
    openmpi/osc/protocol/attachments.h openmpi/osc/protocol/batch.c \
    openmpi/osc/protocol/batch.h openmpi/osc/protocol/channel.c \
    openmpi/osc/protocol/channel.h openmpi/osc/protocol/completion.c \
    openmpi/osc/protocol/completion.h openmpi/osc/protocol/control.c \
    openmpi/osc/protocol/control.h openmpi/osc/protocol/cursor.c \
    openmpi/osc/protocol/cursor.h openmpi/osc/protocol/device_memory.c \
    openmpi/osc/protocol/device_memory.h openmpi/osc/protocol/direct.c \
    openmpi/osc/protocol/direct.h openmpi/osc/protocol/engine.c \
    openmpi/osc/protocol/engine.h openmpi/osc/protocol/epoch_lock.c \
    openmpi/osc/protocol/epoch_lock.h openmpi/osc/protocol/message.c \
    openmpi/osc/protocol/message.h openmpi/osc/protocol/operations.c \
    openmpi/osc/protocol/osc.h openmpi/osc/protocol/passive_target.c \
    openmpi/osc/protocol/process_memory.c openmpi/osc/protocol/process_memory.h \
    openmpi/osc/protocol/protection.c openmpi/osc/protocol/protection.h \
    openmpi/osc/protocol/reduce.c openmpi/osc/protocol/reduce.h \
    openmpi/osc/protocol/serve.c openmpi/osc/protocol/serve.h \
    openmpi/osc/protocol/shared_memory.c openmpi/osc/protocol/shared_memory.h \
    openmpi/osc/protocol/state.h openmpi/osc/protocol/submit.c \
    openmpi/osc/protocol/submit.h openmpi/osc/protocol/types.h \
    openmpi/osc/protocol/window.c openmpi/osc/protocol/wire.h
