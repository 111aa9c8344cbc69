dnl rdma-core: the pincache-verbs library and the verbs transport.

AC_ARG_WITH([verbs],
    [AS_HELP_STRING([--without-verbs], [build neither pincache-verbs nor the verbs transport])])

AS_IF([test "$with_verbs" != no], [
    PKG_CHECK_MODULES([IBVERBS], [libibverbs >= 1.13], [],
        [AC_MSG_ERROR([libibverbs of rdma-core 35 or later is missing (Debian: libibverbs-dev); install it, or pass --without-verbs])])
    PKG_CHECK_MODULES([RDMACM], [librdmacm], [],
        [AC_MSG_ERROR([librdmacm is missing (Debian: librdmacm-dev); install it, or pass --without-verbs])])
    PKG_CHECK_MODULES([NL_ROUTE], [libnl-route-3.0 >= 3.3], [],
        [AC_MSG_ERROR([libnl-route 3.3 or later is missing (Debian: libnl-route-3-dev); install it, or pass --without-verbs])])
    saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $IBVERBS_CFLAGS"
    AC_CHECK_MEMBERS([struct ibv_port_attr.active_speed_ex], [], [], [#include <infiniband/verbs.h>])
    CPPFLAGS=$saved_CPPFLAGS])
AM_CONDITIONAL([HAVE_VERBS], [test "$with_verbs" != no])
