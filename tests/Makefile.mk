# m4/suites.m4 describes the suites that each condition leaves out.
if BUILD_SHARED
include tests/support/Makefile.mk
include tests/monitor/Makefile.mk
include tests/rcache/Makefile.mk
include tests/mover/Makefile.mk
include tests/settings/Makefile.mk
include tests/cache_adapters/Makefile.mk
include tests/invalidation/Makefile.mk
include tests/pool/Makefile.mk
if BUILD_BTL
include tests/proc/Makefile.mk
include tests/btl/Makefile.mk
include tests/btl/tcp/Makefile.mk
include tests/verbs/Makefile.mk
include tests/osc/Makefile.mk
include tests/mpi/Makefile.mk
include tests/windows/Makefile.mk
include tests/abi/Makefile.mk
include tests/gpu/Makefile.mk
include tests/bench/Makefile.mk
include tests/tools/Makefile.mk
endif
include tests/docs/Makefile.mk
endif
include tests/install/Makefile.mk

check-local:
	@echo "$(OMITTED_SUITES)" | tr ';' '\n' | sed -n 's/^./OMITTED: &/p'
