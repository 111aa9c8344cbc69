dnl The sources are C23. GCC 13 to 15 accept most of it but are not tested, so they are refused.
dnl clang is accepted for its thread-safety analysis and as the arm64 cross compiler.
AC_MSG_CHECKING([whether $CC is GCC 16 or later])
compiler_saved_cflags=$CFLAGS
CFLAGS="-std=gnu23 $CFLAGS"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
#if defined __clang__ ? __clang_major__ < 22 : __GNUC__ < 16
#error "the compiler is too old"
#endif
#include <stdckdint.h>
constexpr int page_size = 4096;
]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([pincache needs GCC 16 or later (or clang 22), but CC=$CC is "$($CC --version | sed 1q)". Pass CC=/path/to/gcc-16; docs/install.md says where to get it])])
CFLAGS=$compiler_saved_cflags

dnl With link-time optimization, GCC inlines a function that sets its outputs only on success into a
dnl caller in another file. It cannot know that pincache_fail() returns a negative value, so it then
dnl reports those outputs as uninitialized. Builds without -flto keep the warning.
AS_CASE([" $CFLAGS "], [*" -flto"*],
    [AS_IF([! $CC --version | grep -q clang], [LDFLAGS="$LDFLAGS -Wno-maybe-uninitialized"])])
