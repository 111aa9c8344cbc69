# Code with per-process state, of which only libpincache has a copy.
libpincache_la_SOURCES += util/error.c util/error.h util/output.c util/output.h \
    util/page_alloc.c util/page_alloc.h util/process.c util/process.h util/lock.c util/lock.h \
    util/system_info.c util/system_info.h util/tree.c util/tree.h util/units.c util/units.h
libpincache_la_SOURCES += util/report.c util/report.h util/setting_value.c util/setting_value.h \
    util/settings.c util/settings.h util/unwind.c util/unwind.h
libpincache_la_SOURCES += util/task_count.c util/task_count.h util/thread.c
libpincache_la_SOURCES += util/call_site.c util/call_site.h util/code_location.c \
    util/code_location.h util/memlock.h util/record_file.c util/record_file.h

# Stateless code, which each library and tool links for itself.
noinst_LTLIBRARIES += util/libutil.la
util_libutil_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
util_libutil_la_SOURCES = util/atomic.h util/clock.h util/compiler.h util/range.h util/sigpipe.c \
    util/sigpipe.h util/thread.h
util_libutil_la_SOURCES += util/futex.c util/futex.h util/raw_syscall.c util/raw_syscall.h \
    util/linux_abi.h util/syscall_marker.h
util_libutil_la_SOURCES += util/address_space.c util/address_space.h util/cancellation.h \
    util/access_probe.h util/exhaustion.h util/symbol.h
util_libutil_la_SOURCES += util/ip_address.c util/ip_address.h
util_libutil_la_SOURCES += util/filter.c util/filter.h util/json.c util/json.h \
    util/sized_struct.c util/sized_struct.h util/spelling.c util/spelling.h
