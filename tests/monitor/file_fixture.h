/* The fixture of test_file_memory: each kind of shared or file memory, under a cache that pins. */
#ifndef TESTS_MONITOR_FILE_FIXTURE_H
#define TESTS_MONITOR_FILE_FIXTURE_H

#include "tests/invalidation/oracle.h"
#include "tests/support/suite.h"

#include <limits.h>

enum storage : uint8_t { ANONYMOUS, SYSTEM_V, MEMFD, TMPFS, HUGETLBFS, DISK, NETWORK };

enum kind_flags : uint8_t {
    PRIVATE = 1,
    HUGE_PAGES = 2,
    SEALED = 4,
    CLOSED = 8, /* forget_file() closes the descriptor */
    UNLINKED = 16,
    READ_ONLY = 32
};

struct buffer {
    char *address;
    size_t length, page_size;
    int fd; /* negative if there is none */
    unsigned flags;
    char path[PATH_MAX]; /* empty if the file has no name */
};

/* What the process can do, and so which methods the monitor has. */
enum environment : uint8_t {
    WITH_IO_URING, /* the oracle's ring is the only way to bypass the hooks */
    HOOKS_ONLY,
    WITH_GENERATED_CODE,
    WITHOUT_INOTIFY,
    ENVIRONMENT_COUNT
};

extern struct pincache *cache;

/* Drops root's capabilities, which would let the monitor find any file, and opens `cache`. */
void open_cache(enum environment environment);

/* Closes `cache`, and checks that every region has been unpinned. */
void close_cache(void);

/* Returns false if this machine has no such storage. Otherwise maps and writes a new buffer. */
bool create_buffer(enum storage storage, unsigned flags, struct buffer *out);

/* Closes and unlinks the buffer's file, as far as its flags say. */
void forget_file(struct buffer *buffer);
void destroy_buffer(struct buffer *buffer);

/* Writes new data, and checks that the device reads it through the region that an acquire gets. */
void assert_current(char *address, size_t length);

/* The same, and also checks that the acquire is a hit. */
void assert_hit(char *address, size_t length);

bool is_kernel_at_least(long major, long minor);
struct pincache_stats get_stats(void);
void wait_for_success(pid_t child);

/*
 * Returns true in a process that has no relatives by fork. Otherwise it runs iteration `index` of
 * the current test case in such a process, and returns false.
 */
bool enter_unforked_process(int index);

/* Adds a test case of the test's name, which enter_unforked_process() can select. */
TCase *add_loop_case(Suite *suite, const TTest *test, int iteration_count);

void add_effect_cases(Suite *suite);

#endif
