dnl What the BTL and its tcp transport need.
AS_IF([test $build_btl = yes], [
    AC_CHECK_HEADER([uthash.h], [],
        [AC_MSG_ERROR([uthash is missing (Debian: uthash-dev, RHEL: uthash-devel); install it, or pass --enable-cache-only])])
    AC_CHECK_LIB([ev], [ev_loop_new], [AC_SUBST([EV_LIBS], [-lev])],
        [AC_MSG_ERROR([libev is missing (Debian: libev-dev, RHEL: libev-devel); install it, or pass --enable-cache-only])])])

dnl libev exports libevent's names too, and the first to load wins. If libev came first, a program
dnl whose other libraries use libevent, as Open MPI's do, would crash. One -Wl keeps the order.
PKG_CHECK_EXISTS([libevent_core],
    [EV_LIBS=-Wl,--push-state,--no-as-needed,-levent_core,--pop-state,-lev])

AC_ARG_WITH([io-uring],
    [AS_HELP_STRING([--without-io-uring], [let tcp move data without pinning it])])
AS_IF([test "x$with_io_uring" != xno],
    [PKG_CHECK_MODULES([URING], [liburing >= 2.2], [],
        [AC_MSG_ERROR([liburing 2.2 is missing; install liburing-dev or use --without-io-uring])])])
AM_CONDITIONAL([HAVE_IO_URING], [test "x$with_io_uring" != xno])

dnl What a program adds to link the static library.
AS_IF([test "$with_verbs" != no], [btl_verbs_libs=-lpincache-verbs])
AC_SUBST([BTL_STATIC_LIBS],
    [$(echo $btl_verbs_libs $IBVERBS_LIBS $RDMACM_LIBS $NL_ROUTE_LIBS $URING_LIBS $EV_LIBS)])
dnl libtool does not record a -Wl option for a static library. Our own programs need no libevent.
AS_IF([test "$enable_shared" = no], [EV_LIBS=-lev])
