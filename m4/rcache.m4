dnl The hooks patch machine code, so they exist only for these architectures. Others use userfaultfd.
AC_CANONICAL_HOST
AC_CHECK_SIZEOF([void *])
AM_CONDITIONAL([HOOKS_X86_64], [test "$host_cpu:$ac_cv_sizeof_void_p" = x86_64:8])
AM_CONDITIONAL([HOOKS_AARCH64], [test "$host_cpu:$ac_cv_sizeof_void_p" = aarch64:8])
dnl rcache/copies/entry_points.S is written for the same two.
AM_CONDITIONAL([FORWARD_CALLS], [test -z "$HOOKS_X86_64_TRUE" || test -z "$HOOKS_AARCH64_TRUE"])
AC_SEARCH_LIBS([dladdr1], [dl])

dnl What a program adds to link the static library. Where no stub refers to every object, -u adds the
dnl BTL's settings, so that their variables are not reported as misspelt.
AC_SUBST([CACHE_STATIC_LIBS], ["-pthread${LIBS:+ $LIBS}"])
AM_COND_IF([FORWARD_CALLS], [],
    [CACHE_STATIC_LIBS="$CACHE_STATIC_LIBS -Wl,-u,pincache_btl_config_init_sized"])
