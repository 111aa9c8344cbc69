dnl The suites that this configuration lacks. configure, `make check` and the quickstart name them.

PKG_CHECK_MODULES([CHECK], [check], [tests=yes], [tests="no (they need Check)"])

dnl OMIT_SUITES_IF(CONDITION, DESCRIPTION): semicolons separate the descriptions.
m4_define([OMIT_SUITES_IF], [AS_IF([$1], [OMITTED_SUITES="${OMITTED_SUITES}$2;"])])

OMITTED_SUITES=
AS_IF([test "$enable_shared" = no], [
    tests="only make installcheck"
    OMITTED_SUITES="every suite of make check, since they need the shared libraries;"
], [
    OMIT_SUITES_IF([test $have_oracle = no],
        [tests/invalidation, which needs the headers of liburing and libseccomp])
    OMIT_SUITES_IF([test $build_btl = no],
        [tests/proc, tests/btl, tests/osc and tests/tools, since the BTL is not built])
    OMIT_SUITES_IF([test "$report_tool" != yes],
        [tests/tools/report.py, since pincache-report is not built])
    OMIT_SUITES_IF([test "$with_verbs" = no],
        [tests/verbs and tests/mover/test_registrar_flags, since verbs is not built])
    OMIT_SUITES_IF([test "$have_openmpi" != yes],
        [tests/mpi, tests/windows, tests/abi and tests/tools/check.sh, since they need Open MPI])])
AC_SUBST([OMITTED_SUITES])
