noinst_LTLIBRARIES += proc/libproc.la
proc_libproc_la_SOURCES = proc/hash.h proc/modex.c proc/modex.h proc/peers.c proc/peers.h
