pkginclude_HEADERS += include/pincache/pool.h
libpincache_la_SOURCES += pool/pool.c pool/slab.c pool/slab.h
