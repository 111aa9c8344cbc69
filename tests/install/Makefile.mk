EXTRA_DIST += tests/install/check tests/install/install_methods tests/support/install-gcc \
    tests/install/direct_call.c tests/install/plugin.c tests/install/plugin.h \
    tests/install/plugin_host.c tests/install/rhel

# pincache-info runs the ompi_info on the PATH. Its directory is added only if necessary, since
# /usr/bin would hide a newer compiler.
installcheck-local:
	test "$$(command -v ompi_info)" = "$(OMPI_INFO)" || PATH="$(OMPI_INFO:/ompi_info=:)$$PATH"; \
	PKG_CONFIG_PATH="$(pkgconfigdir):$$PKG_CONFIG_PATH" MANDIR="$(mandir)" \
	    PATH="$(bindir):$$PATH" PMIX_COMPONENTS="$(pmix_component_directory)" \
	    MPICC="$(MPICC)" MPIRUN="$(MPIRUN)" OMPI_INFO="$(OMPI_INFO)" \
	    DATADIR="$(datadir)" MANUAL="$(manual)" COMPONENTS="$(have_openmpi)" \
	    $(srcdir)/tests/install/check

LONG_CHECKS += check-long-install
check-long-install:
	$(srcdir)/tests/install/install_methods

check-rhel: compile_flags.txt
	CC="$(CC)" $(srcdir)/tests/install/rhel
.PHONY: check-rhel check-heavy

EXTRA_PROGRAMS += tests/install/example-registrar
tests_install_example_registrar_SOURCES = contrib/examples/registrar.c
tests_install_example_registrar_LDADD = libpincache.la
tests_install_example_registrar_LDFLAGS = -no-install
