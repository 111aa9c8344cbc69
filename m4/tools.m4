dnl pincache-report reads JSON with YAJL.
report_tool=no
AS_IF([test $build_btl = yes], [PKG_CHECK_MODULES([YAJL], [yajl >= 2], [report_tool=yes],
    [report_tool="no (it needs YAJL; Debian: libyajl-dev)"])])
AM_CONDITIONAL([HAVE_YAJL], [test "$report_tool" = yes])
