examplesdir = $(docdir)/examples
dist_examples_DATA = contrib/examples/CMakeLists.txt contrib/examples/numpy_arrays.py \
    contrib/examples/btl.c contrib/examples/mpi/pingpong.c \
    contrib/examples/registrar.c contrib/examples/verbs-client-server.c \
    contrib/examples/verbs-datagram.c contrib/examples/verbs-registrar.c \
    contrib/examples/verbs-shared-queue.c contrib/examples/verbs-block-server.c

pkgconfig_DATA += contrib/packaging/pincache.pc
if BUILD_BTL
pkgconfig_DATA += contrib/packaging/pincache-btl.pc
endif
if HAVE_VERBS
pkgconfig_DATA += contrib/packaging/pincache-verbs.pc
endif

# configure leaves ${prefix} in the directories that it substitutes, so make fills in these files.
cmakedir = $(libdir)/cmake/pincache
cmake_DATA = contrib/packaging/cmake/pincache-config.cmake \
    contrib/packaging/cmake/pincache-config-version.cmake
modulefiledir = $(datadir)/modulefiles/pincache
modulefile_DATA = contrib/packaging/$(VERSION)
CLEANFILES += $(cmake_DATA) $(modulefile_DATA)

FILL_TEMPLATE = $(MKDIR_P) $(@D) && sed -e 's|@prefix[@]|$(prefix)|' -e 's|@bindir[@]|$(bindir)|' \
    -e 's|@libdir[@]|$(libdir)|' -e 's|@includedir[@]|$(includedir)|' -e 's|@mcadir[@]|$(mcadir)|' \
    -e 's|@datadir[@]|$(datadir)|' -e 's|@pkgconfigdir[@]|$(pkgconfigdir)|' $< | \
    ./config.status --quiet --file=- >$@
contrib/packaging/cmake/pincache-config.cmake: \
    contrib/packaging/cmake/pincache-config.cmake.in Makefile
	$(AM_V_GEN)$(FILL_TEMPLATE)
contrib/packaging/cmake/pincache-config-version.cmake: \
    contrib/packaging/cmake/pincache-config-version.cmake.in Makefile
	$(AM_V_GEN)$(FILL_TEMPLATE)
$(modulefile_DATA): contrib/packaging/modulefile.in Makefile
	$(AM_V_GEN)$(FILL_TEMPLATE)

EXTRA_DIST += contrib/packaging/cmake/pincache-config.cmake.in \
    contrib/packaging/cmake/pincache-config-version.cmake.in contrib/packaging/modulefile.in \
    contrib/packaging/pincache.spec contrib/packaging/spack_repo
EXTRA_DIST += contrib/install-packages contrib/packages.txt contrib/quickstart \
    contrib/packaging/build-debs contrib/packaging/debian

deb: dist
	$(srcdir)/contrib/packaging/build-debs $(distdir).tar.gz

# The outer make's variables are not meant for this build.
rpm: dist
	rm -rf rpms
	env -u MAKEFLAGS -u MAKELEVEL rpmbuild -tb --define "_topdir $(abs_builddir)/rpms" \
	    --define "_rpmdir $(abs_builddir)/rpms" $(RPMBUILD_FLAGS) $(distdir).tar.gz
.PHONY: deb rpm
