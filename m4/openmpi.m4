dnl Open MPI. The build needs only what an MPI program needs; openmpi/abi declares the rest.

AC_ARG_WITH([openmpi],
    [AS_HELP_STRING([--with-openmpi@<:@=PREFIX@:>@],
        [build the components for Open MPI 4.1 or 5.0 @<:@default: that of the mpirun on the
         PATH, if there is one@:>@])],
    [], [with_openmpi=check])
AC_ARG_WITH([mcadir],
    [AS_HELP_STRING([--with-mcadir=DIR],
        [install the components in DIR; "system" means Open MPI's own directory, where mpirun finds
         them with no variable set @<:@LIBDIR/pincache/openmpi@:>@])],
    [], [with_mcadir='${libdir}/pincache/openmpi'])

# Sets MPICC, MPIRUN, OMPI_INFO and OPENMPI_VERSION if the directory $1 has Open MPI's commands.
# Debian adds a suffix to them, because the plain names may belong to another MPI.
find_openmpi_commands() {
    for openmpi_suffix in '' .openmpi; do
        OPENMPI_VERSION=$("$[1]/mpicc$openmpi_suffix" --showme:version 2>&1 |
            sed -n 's/.*: Open MPI \(@<:@0-9@:>@@<:@^ @:>@*\) .*/\1/p')
        test -n "$OPENMPI_VERSION" || continue
        MPICC=$[1]/mpicc$openmpi_suffix
        MPIRUN=$[1]/mpirun$openmpi_suffix
        OMPI_INFO=$[1]/ompi_info
        return 0
    done
    return 1
}

have_openmpi=no
OPENMPI_VERSION=
AC_MSG_CHECKING([for Open MPI])
AS_CASE([$with_openmpi],
    [no], [openmpi_missing_reason="--without-openmpi was given"],
    [yes|check], [
        openmpi_missing_reason="no directory of the PATH has Open MPI's mpirun and mpicc (Debian: openmpi-bin)"
        openmpi_saved_ifs=$IFS
        IFS=$PATH_SEPARATOR
        set -- $PATH
        IFS=$openmpi_saved_ifs
        for openmpi_directory; do
            test -x "$openmpi_directory/mpirun" || test -x "$openmpi_directory/mpirun.openmpi" || continue
            find_openmpi_commands "$openmpi_directory" && break
        done],
    [/*], [
        openmpi_missing_reason="$with_openmpi/bin/mpicc is missing, or is not Open MPI's"
        find_openmpi_commands "$with_openmpi/bin"],
    [AC_MSG_ERROR([--with-openmpi is "$with_openmpi", but must be an absolute path])])
AC_MSG_RESULT([${OPENMPI_VERSION:-no}${OPENMPI_VERSION:+, $MPICC}])

AS_CASE([$OPENMPI_VERSION], [''], [], [4.1.*|5.0.*], [
    # --showme does not run the wrapper's own compiler, which may be missing or older than $CC.
    MPI_CFLAGS=$("$MPICC" --showme:compile)
    MPI_LIBS=$("$MPICC" --showme:link)
    # Use -isystem, so that the project's warning flags do not apply to mpi.h.
    OPENMPI_CPPFLAGS=$(echo " $MPI_CFLAGS" | sed 's/ -I/ -isystem /g')

    # The components get no run path, since the process that loads them has these libraries.
    OPAL_LIBS=
    for openmpi_directory in $("$MPICC" --showme:libdirs); do
        OPAL_LIBS="$OPAL_LIBS -L$openmpi_directory"
        test -f "$openmpi_directory/libopen-pal.so" && openmpi_library=$openmpi_directory/libopen-pal.so
    done
    OPAL_LIBS="$OPAL_LIBS -lopen-pal"

    # Version 5.0 may use its own PMIx or the system's, and neither need have a pkg-config file.
    AS_CASE([$OPENMPI_VERSION], [5.*], [
        : "${openmpi_library:=$($CC -print-file-name=libopen-pal.so)}"
        pmix_library=$(ldd "$openmpi_library" 2>/dev/null |
            sed -n 's|^@<:@^/@:>@*libpmix\.so@<:@^/@:>@*\(/.*\) (.*|\1|p')
        AS_IF([test -n "$pmix_library"], [
            PMIX_LIBDIR=$(dirname "$(realpath "$pmix_library")")
            PMIX_PREFIX=$(dirname "$PMIX_LIBDIR")
            OPAL_LIBS="$OPAL_LIBS -L$PMIX_LIBDIR -l:$(basename "$pmix_library")"
            AC_SUBST([pmix_component_directory], [$PMIX_LIBDIR/pmix])])])
    # For the tests that call libopen-pal, and need the run path of the wrapper.
    OPENMPI_LIBS="${MPI_LIBS%% -lmpi*} $OPAL_LIBS"

    openmpi_saved_cflags=$CFLAGS
    openmpi_saved_libs=$LIBS
    CFLAGS="-std=gnu23 $CFLAGS $OPENMPI_CPPFLAGS -I$srcdir"
    LIBS="$OPENMPI_LIBS $LIBS"
    AC_MSG_CHECKING([for Open MPI's mpi.h and libraries])
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include "openmpi/abi/base.h"]], [[opal_progress();]])],
        [have_openmpi=yes],
        [openmpi_missing_reason="a program with the flags of $MPICC does not build, see config.log (Debian: libopenmpi-dev)"])
    AC_MSG_RESULT([$have_openmpi])
    CFLAGS=$openmpi_saved_cflags
    LIBS=$openmpi_saved_libs],
    [openmpi_missing_reason="$MPICC belongs to Open MPI $OPENMPI_VERSION, but pincache supports 4.1 and 5.0"])

AS_IF([test $have_openmpi = no], [
    AS_CASE([$with_openmpi],
        [no|check], [AC_MSG_NOTICE(
            [the components for Open MPI will not be built: $openmpi_missing_reason])],
        [AC_MSG_ERROR([cannot build for Open MPI: $openmpi_missing_reason])])])

AS_CASE([$with_mcadir],
    [system], [
        mcadir=$("${OMPI_INFO:-false}" --path pkglibdir --parsable | sed -n 's/^path:pkglibdir://p')
        AS_IF([test -z "$mcadir"],
            [AC_MSG_ERROR([--with-mcadir=system needs ompi_info (Debian: openmpi-bin)])])
        AS_CASE([$OPENMPI_VERSION], [5.*], [
            pmix_params=$PMIX_PREFIX/share/pmix-mca-params.conf
            AS_IF([grep -qs '^mca_base_component_path' "$pmix_params"], [AC_MSG_WARN(
                [mpirun will not search $mcadir while $pmix_params sets mca_base_component_path])])])],
    [/*|\$*], [mcadir=$with_mcadir],
    [AC_MSG_ERROR([--with-mcadir is "$with_mcadir", but must be an absolute path or "system"])])

AC_SUBST([mcadir])
AC_SUBST([MPICC])
AC_SUBST([MPIRUN])
AC_SUBST([OMPI_INFO])
AC_SUBST([MPI_CFLAGS])
AC_SUBST([MPI_LIBS])
AC_SUBST([OPAL_LIBS])
AC_SUBST([OPENMPI_CPPFLAGS])
AC_SUBST([OPENMPI_LIBS])
AC_SUBST([OPENMPI_VERSION])
AM_CONDITIONAL([HAVE_OPENMPI], [test $have_openmpi = yes])
AC_CONFIG_FILES([openmpi/commands.sh])
