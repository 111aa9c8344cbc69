/*
 * Replaces the pages of buffers whose registrations are cached, and uses the same addresses again.
 * A stale registration would send the old pages' data, or receive into the old pages.
 */
#include "tools/check/pattern.h"
#include "tools/check/steps.h"
#include "tools/check/supervisor.h"

#include <malloc.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Open MPI registers a message of this size, and two such buffers fit in a small ulimit -l. */
static constexpr int MESSAGE_SIZE = 256 << 10;

/* The send buffer and the receive buffer are the two halves of one block. */
static constexpr size_t BLOCK_SIZE = 2 * (size_t)MESSAGE_SIZE;
static constexpr int REPLACEMENT_COUNT = 2;

static void *map_block(void *address, int flags)
{
    return mmap(address, BLOCK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags,
                -1, 0);
}

static void *replace_by_munmap(void *block)
{
    munmap(block, BLOCK_SIZE);
    return map_block(block, 0);
}

static void *replace_by_syscall(void *block)
{
    syscall(SYS_munmap, block, BLOCK_SIZE);
    return map_block(block, 0);
}

static void *replace_by_mmap(void *block)
{
    return map_block(block, MAP_FIXED);
}

/* Where Open MPI 4.1 has replaced mremap(), that function fails with MREMAP_FIXED. */
static void *replace_by_mremap(void *block)
{
    return (void *)syscall(SYS_mremap, require_memory(map_block(nullptr, 0), BLOCK_SIZE),
                           BLOCK_SIZE, BLOCK_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, block);
}

static void *replace_by_madvise(void *block)
{
    madvise(block, BLOCK_SIZE, MADV_DONTNEED);
    return block;
}

static void *replace_by_free(void *block)
{
    free(block);
    malloc_trim(0);
    return malloc(BLOCK_SIZE);
}

static const struct method {
    const char *name;
    void *(*replace_pages)(void *block);
    bool uses_malloc;
} methods[] = {
    {"munmap", replace_by_munmap, false},
    {"syscall(SYS_munmap)", replace_by_syscall, false},
    {"mmap with MAP_FIXED", replace_by_mmap, false},
    {"mremap", replace_by_mremap, false},
    {"madvise", replace_by_madvise, false},
    {"free", replace_by_free, true},
};

/* Returns whether the received data is correct. */
static bool exchange_block(const struct pair *pair, char *block, unsigned sequence_number)
{
    char *destination = block + MESSAGE_SIZE;

    write_pattern(block, MESSAGE_SIZE, make_seed(pair->self->rank, sequence_number));
    MPI_Sendrecv(block, MESSAGE_SIZE, MPI_BYTE, pair->peer->position, 0, destination, MESSAGE_SIZE,
                 MPI_BYTE, pair->peer->position, 0, pair->communicator, MPI_STATUS_IGNORE);
    return find_mismatch(destination, MESSAGE_SIZE, make_seed(pair->peer->rank, sequence_number)) ==
           MESSAGE_SIZE;
}

static void test_all_methods(const struct pair *pair, void *result)
{
    unsigned sequence_number = 0;

    for (const struct method *method = methods; method < methods + countof(methods); method++) {
        void *block = method->uses_malloc ? malloc(BLOCK_SIZE) : map_block(nullptr, 0);

        for (int i = 0; i <= REPLACEMENT_COUNT; i++) {
            block = require_memory(i ? method->replace_pages(block) : block, BLOCK_SIZE);
            /* The first exchange registers the block, and the second hits in the cache. */
            for (int use = 0; use < 2; use++)
                if (!exchange_block(pair, block, sequence_number++))
                    record_fault(result, CHECK_INVALIDATION,
                                 "a message from rank %d on %s was wrong %s %s replaced the pages",
                                 pair->peer->rank, pair->peer->host, i ? "after" : "before",
                                 method->name);
        }
        if (method->uses_malloc)
            free(block);
        else
            munmap(block, BLOCK_SIZE);
    }
}

/* A counter's handle reads the count since its allocation. */
static MPI_T_pvar_handle open_counter(MPI_T_pvar_session session, const char *name)
{
    MPI_T_pvar_handle handle = MPI_T_PVAR_HANDLE_NULL;
    int index, value_count;

    if (MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS)
        MPI_T_pvar_handle_alloc(session, index, nullptr, &handle, &value_count);
    return handle;
}

static unsigned long long read_counter(MPI_T_pvar_session session, MPI_T_pvar_handle handle)
{
    unsigned long long value = 0;

    if (handle != MPI_T_PVAR_HANDLE_NULL)
        MPI_T_pvar_read(session, handle, &value);
    return value;
}

void check_invalidation(const struct ring *ring, struct result *result)
{
    MPI_T_pvar_session session;

    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle pins = open_counter(session, "rcache_pincache_pins");
    MPI_T_pvar_handle hits = open_counter(session, "rcache_pincache_hits");
    MPI_T_pvar_handle invalidations = open_counter(session, "rcache_pincache_invalidations");

    run_on_pairs(ring, test_all_methods, result);
    result->counts = (struct cache_counts){.pins = read_counter(session, pins),
                                           .hits = read_counter(session, hits),
                                           .invalidations = read_counter(session, invalidations)};
    MPI_T_pvar_session_free(&session);
}
