pkginclude_HEADERS += include/pincache/device.h
libpincache_la_SOURCES += monitor/cuda/device_calls.c
monitor_libmonitor_la_SOURCES += monitor/cuda/api.h monitor/cuda/backend.c \
    monitor/cuda/driver.c monitor/cuda/driver.h monitor/cuda/poller.c monitor/cuda/poller.h \
    monitor/cuda/segments.c monitor/cuda/segments.h
