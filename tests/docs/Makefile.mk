TESTS += tests/docs/pages.py
EXTRA_DIST += tests/docs/pages.py
check_DATA = docs/tables.tsv
