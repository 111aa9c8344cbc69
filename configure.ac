AC_INIT([pincache], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
m4_include([m4/compiler.m4])
AM_PROG_AS
AM_PROG_AR
dnl pic-only lets a plugin contain the static libraries.
LT_INIT([disable-static pic-only])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

m4_include([m4/subsets.m4])
m4_include([m4/rcache.m4])
m4_include([m4/verbs.m4])
m4_include([m4/btl.m4])
m4_include([m4/openmpi.m4])
m4_include([m4/peers.m4])
m4_include([m4/tools.m4])
m4_include([m4/suites.m4])

dnl For what pincache-info says about Open MPI 5.
PKG_CHECK_VAR([PMIX_PREFIX], [pmix], [prefix])
PKG_CHECK_VAR([PMIX_LIBDIR], [pmix], [libdir])

AC_ARG_ENABLE([manual], [AS_HELP_STRING([--disable-manual], [build no man pages])])
AC_CHECK_PROGS([PYTHON], [python3])
AC_CHECK_PROGS([LOWDOWN], [lowdown])
AS_IF([test "$enable_manual" = no], [manual="no"],
    [test -z "$LOWDOWN"], [manual="no (they need lowdown)"],
    [test "$cross_compiling" = yes], [manual="no (not when cross-compiling)"],
    [manual=yes])
AM_CONDITIONAL([BUILD_MANUAL], [test "$manual" = yes])

AC_ARG_ENABLE([assertions],
    [AS_HELP_STRING([--enable-assertions], [check the internal invariants, which is slower])])
AS_IF([test "$enable_assertions" != yes], [AC_SUBST([ASSERTION_CPPFLAGS], [-DNDEBUG])])

dnl Last, since the probes above are not written to be free of warnings.
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [CFLAGS="$CFLAGS -Werror"])

AC_SUBST([manual])
AC_SUBST([have_openmpi])
AC_CONFIG_FILES([
    Makefile
    contrib/packaging/pincache.pc
    contrib/packaging/pincache-btl.pc
    contrib/packaging/pincache-verbs.pc
])
AC_OUTPUT

AS_IF([test "$have_openmpi" = yes],
    [components="yes, for Open MPI $OPENMPI_VERSION"], [components="no ($openmpi_missing_reason)"])
AC_MSG_RESULT([
pincache $PACKAGE_VERSION will be installed in $prefix.
  BTL, tools:  $build_btl
  verbs:       ${with_verbs:-yes}
  io_uring:    ${with_io_uring:-yes}
  components:  $components
  report tool: $report_tool
  man pages:   $manual
  tests:       $tests])
AS_ECHO(["$OMITTED_SUITES"]) | tr ";" "\n" | sed -n "s/^./    omitted: &/p"
