# One make sees the whole tree. Each layer adds its part in a Makefile.mk.
ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE $(ASSERTION_CPPFLAGS) -I$(srcdir) -I$(srcdir)/include
AM_CFLAGS = -std=gnu23 -Wall -Wextra -pthread

pkginclude_HEADERS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
bin_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
pkgconfig_DATA =
TESTS =
EXTRA_DIST =
CLEANFILES =
LONG_CHECKS =
BENCHES =
ASAN_TESTS =
TSAN_TESTS =
SANITIZED_MPI_TESTS =
SANITIZED_MPI_PREREQUISITES =
LINT_CPPFLAGS =

include rcache/Makefile.mk
include util/Makefile.mk
include monitor/Makefile.mk
include monitor/cuda/Makefile.mk
include pool/Makefile.mk
# The BTL's settings are part of libpincache; the file says why.
libpincache_la_SOURCES += btl/settings.c
if BUILD_BTL
include proc/Makefile.mk
include verbs/Makefile.mk
include btl/Makefile.mk
include btl/tcp/Makefile.mk
include btl/verbs/Makefile.mk
include tools/Makefile.mk
include openmpi/osc/protocol/Makefile.mk
include openmpi/Makefile.mk
include openmpi/abi/Makefile.mk
endif
include contrib/Makefile.mk
include docs/Makefile.mk
include tests/Makefile.mk

check-long: $(LONG_CHECKS)

# EXTRA_DIST lacks the files of the fragments that a subset leaves out.
if BUILD_SUBSET
dist-hook:
	@echo "make dist needs a build without --enable-cache-only and --disable-shared" >&2; exit 1
endif

# The benchmarks run one at a time, so that they do not disturb each other.
bench: all
	for bench in $(BENCHES); do $(MAKE) $(AM_MAKEFLAGS) $$bench || exit; done

# For clang-tidy and clangd: one set of flags under which every source parses.
CLEANFILES += compile_flags.txt
compile_flags.txt: Makefile
	$(AM_V_GEN)printf '%s\n' $(DEFS) -I. $(AM_CPPFLAGS) $(AM_CFLAGS) $(CHECK_CFLAGS) \
	    $(OPENMPI_CPPFLAGS) $(MPI_CFLAGS) $(LINT_CPPFLAGS) | sed 's|^-I/usr/|-isystem/usr/|' >$@

# The suites that neither boot a guest nor start MPI, and the invalidation scenarios.
check-quick:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS="$(ASAN_TESTS) tests/invalidation/default_monitors.sh"

# For a build with that sanitizer. The other suites patch libc, boot a guest or take too long.
check-asan: SANITIZED = $(ASAN_TESTS)
check-tsan: SANITIZED = $(TSAN_TESTS)
check-asan check-tsan: $(SANITIZED_MPI_PREREQUISITES)
	$(MAKE) $(AM_MAKEFLAGS) check-TESTS check_PROGRAMS= check_LTLIBRARIES= \
	    TESTS="$(SANITIZED) $(SANITIZED_MPI_TESTS)"

# libtool links a component again as it installs it, against the installed libraries. The target is
# named through a variable, because automake omits its own rule for a target that is named here.
INSTALL_COMPONENTS = install-mcaLTLIBRARIES
$(INSTALL_COMPONENTS): install-libLTLIBRARIES

.PHONY: check-quick check-asan check-tsan check-guests check-long bench $(LONG_CHECKS) $(BENCHES)
