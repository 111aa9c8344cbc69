#include "tests/invalidation/oracle.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct oracle_counters oracle_counters;

static int pin_range(void *, void *base, size_t length, unsigned, void *storage)
{
    struct oracle_handle *handle = storage;

    *handle = (struct oracle_handle){.base = base, .length = length, .owner = getpid()};
    int ret = device_pin(handle);
    if (ret < 0)
        return ret;
    handle->serial = ++oracle_counters.pins;
    oracle_counters.pinned_bytes += length;
    return 0;
}

static void unpin_range(void *, void *storage)
{
    struct oracle_handle *handle = storage;

    if (handle->owner != getpid()) {
        oracle_counters.invalid_unpins++;
        return;
    }
    device_unpin(handle);
    handle->owner = 0;
    oracle_counters.pinned_bytes -= handle->length;
    oracle_counters.unpins++;
}

const struct pincache_registrar oracle_registrar = {
    .handle_size = sizeof(struct oracle_handle),
    .pin = pin_range,
    .unpin = unpin_range,
};

/*
 * Stores the addresses of the range's first word, its last word and evenly spaced words between
 * them in `words`. Returns their number.
 */
static size_t select_pattern_words(char *address, size_t length,
                                   char *words[static MAX_PATTERN_WORDS])
{
    size_t last_word_index = length / sizeof(uint64_t) - 1, count = length / 4096 + 2;

    if (count > MAX_PATTERN_WORDS)
        count = MAX_PATTERN_WORDS;
    for (size_t i = 0; i < count; i++)
        words[i] = address + last_word_index * i / (count - 1) * sizeof(uint64_t);
    return count;
}

uint64_t oracle_write_pattern(char *address, size_t length)
{
    static _Atomic uint64_t last_pattern;
    uint64_t pattern = ++last_pattern;
    char *words[MAX_PATTERN_WORDS];

    for (size_t count = select_pattern_words(address, length, words); count--;)
        memcpy(words[count], &pattern, sizeof(pattern));
    return pattern;
}

bool oracle_matches_pattern(const struct oracle_handle *handle, char *address, size_t length,
                            uint64_t pattern)
{
    char *words[MAX_PATTERN_WORDS];

    /* A registration that a child inherits refers to the parent's pages. */
    return handle->owner == getpid() && handle->base <= address &&
           address + length <= handle->base + handle->length &&
           device_matches_pattern(handle, words, select_pattern_words(address, length, words),
                                  pattern);
}

bool oracle_is_available(void)
{
    int status = 1;
    pid_t child = fork();

    if (child == 0)
        _exit(device_start() < 0);
    return waitpid(child, &status, 0) == child && status == 0;
}
