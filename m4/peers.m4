dnl The caches that tests and benchmarks compare pincache with. The libraries need none of them.

PKG_CHECK_MODULES([UCX], [ucx-ucs], [have_ucx=yes], [have_ucx=no])
AM_CONDITIONAL([HAVE_UCX], [test $have_ucx = yes])

AC_ARG_WITH([new-ucx],
    [AS_HELP_STRING([--with-new-ucx=PREFIX],
        [also compare with the UCX in PREFIX, such as conda-forge's 1.22])],
    [], [with_new_ucx=no])
AS_IF([test "$with_new_ucx" != no && test ! -f "$with_new_ucx/include/ucs/memory/rcache.h"],
    [AC_MSG_ERROR([--with-new-ucx ($with_new_ucx) has no include/ucs/memory/rcache.h; pass the prefix of a UCX install that has headers])])
AC_SUBST([NEW_UCX], [$with_new_ucx])
AM_CONDITIONAL([HAVE_NEW_UCX], [test "$with_new_ucx" != no])

dnl tests/cache_adapters/libfabric.c explains why it requires the static library of this release.
have_libfabric=no
PKG_CHECK_EXISTS([libfabric = 1.17.0],
    [test -f "$($PKG_CONFIG --variable=libdir libfabric)/libfabric.a" && have_libfabric=yes])
AM_CONDITIONAL([HAVE_LIBFABRIC], [test $have_libfabric = yes])

dnl tests/invalidation pins with io_uring and denies system calls with seccomp.
PKG_CHECK_MODULES([ORACLE], [liburing >= 2.2 libseccomp], [have_oracle=yes], [have_oracle=no])
AM_CONDITIONAL([HAVE_ORACLE], [test $have_oracle = yes])
