docsdir = $(docdir)/docs
dist_doc_DATA = README NEWS
dist_docs_DATA = docs/architecture.md docs/btl.md docs/cache.md docs/deployment.md \
    docs/embedding.md docs/extending.md \
    docs/freshness.md docs/glossary.md docs/gpu.md \
    docs/install.md docs/migrating.md docs/networks.md \
    docs/movers.md docs/shared-memory.md \
    docs/openmpi.md docs/performance.md docs/performance.svg docs/pools.md docs/settings.md \
    docs/statistics.md docs/testing.md docs/troubleshooting.md

EXTRA_DIST += docs/man docs/tools/build-man-pages docs/tools/chart.py docs/tools/tables.py

EXTRA_PROGRAMS += docs/tools/tables
docs_tools_tables_LDADD = libpincache.la
CLEANFILES += docs/tools/tables$(EXEEXT) docs/tables.tsv docs/man.stamp

docs/tables.tsv: docs/tools/tables$(EXEEXT)
	$(AM_V_GEN)docs/tools/tables >$@.new && mv $@.new $@

# The pages under docs/ hold copies of the tables, so that they can be read without a build.
PAGES_WITH_TABLES = $(srcdir)/docs/settings.md $(srcdir)/docs/statistics.md
update-docs: docs/tables.tsv
	$(PYTHON) -B $(srcdir)/docs/tools/tables.py docs/tables.tsv $(PAGES_WITH_TABLES)
.PHONY: update-docs

clean-local: clean-manual
clean-manual:
	rm -rf docs/roff

if BUILD_MANUAL
noinst_DATA = docs/man.stamp

docs/man.stamp: docs/tools/build-man-pages docs/tables.tsv $(srcdir)/docs/man/*.md
	$(AM_V_GEN)rm -rf docs/roff && $(srcdir)/docs/tools/build-man-pages docs/roff $(VERSION) \
	    "$$(date -u -r $(srcdir)/NEWS +%F)" docs/tables.tsv $(srcdir)/docs/man/*.md && touch $@

install-data-local: docs/man.stamp
	cd docs/roff && for section in man*; do \
	    $(MKDIR_P) "$(DESTDIR)$(mandir)/$$section" && \
	    $(INSTALL_DATA) $$section/* "$(DESTDIR)$(mandir)/$$section" || exit; done

uninstall-local: docs/man.stamp
	cd docs/roff && for page in man*/*; do rm -f "$(DESTDIR)$(mandir)/$$page"; done
endif
