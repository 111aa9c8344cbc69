dnl The builds that leave out layers: the cache alone, and static libraries alone.

dnl DISABLE_PACKAGE(VARIABLE, CAUSE): sets with_VARIABLE to no, which the user must not contradict.
m4_define([DISABLE_PACKAGE], [
    AS_IF([test "${with_$1:-no}" != no],
        [AC_MSG_ERROR([--with-m4_translit([$1], [_], [-]) conflicts with $2; remove one of them])])
    with_$1=no])

AC_ARG_ENABLE([cache-only],
    [AS_HELP_STRING([--enable-cache-only], [build only libpincache, which needs nothing but libc])])
build_btl=yes
AS_IF([test "$enable_cache_only" = yes], [
    build_btl=no
    DISABLE_PACKAGE([verbs], [--enable-cache-only])
    DISABLE_PACKAGE([io_uring], [--enable-cache-only])
    DISABLE_PACKAGE([openmpi], [--enable-cache-only])])

dnl Open MPI's components are shared objects. With no shared library, `pkg-config --libs` must give
dnl the static library's dependencies even without --static.
AS_IF([test "$enable_shared" = no], [
    DISABLE_PACKAGE([openmpi], [--disable-shared])
    AC_SUBST([PC_STATIC_ONLY_LIBS], ['${static_libs}'])])

AC_SUBST([enable_shared])
AM_CONDITIONAL([BUILD_BTL], [test $build_btl = yes])
AM_CONDITIONAL([BUILD_SHARED], [test "$enable_shared" = yes])
AM_CONDITIONAL([BUILD_SUBSET], [test $build_btl = no || test "$enable_shared" = no])
