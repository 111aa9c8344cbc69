#include "tools/report/input.h"

#include "tools/report/record.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

static constexpr size_t MAX_LINE_SIZE = 1 << 20;
static constexpr size_t MAX_MESSAGE_COUNT = 20;
static constexpr char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";

/* Maps a key to an index in input.records. */
struct index_entry {
    uint64_t key;
    unsigned index;
    UT_hash_handle hh;
};

struct input create_input(void)
{
    struct input input = {};

    utarray_new(input.records, &(const UT_icd){.sz = sizeof(struct record)});
    return input;
}

/* Returns the entry for `key`. A new one has the index of the next record. */
static struct index_entry *get_entry(struct input *input, struct index_entry **table, uint64_t key)
{
    struct index_entry *entry;

    HASH_FIND(hh, *table, &key, sizeof(key), entry);
    if (!entry) {
        entry = allocate_array(1, sizeof(*entry));
        *entry = (struct index_entry){.key = key, .index = utarray_len(input->records)};
        HASH_ADD(hh, *table, key, sizeof(key), entry);
    }
    return entry;
}

/* Version 1 has no job ID. Returns true if `record` starts a job, by repeating a rank. */
static bool infer_job(struct input *input, struct record *record)
{
    struct index_entry *entry = get_entry(input, &input->rank_index, record->rank);
    const struct record *earlier = utarray_eltptr(input->records, entry->index);
    bool is_new_job = record->rank != NO_RANK && earlier &&
                      earlier->inferred_job == input->inferred_job &&
                      (earlier->host != record->host || earlier->pid != record->pid);

    input->inferred_job += is_new_job;
    record->inferred_job = input->inferred_job;
    entry->index = utarray_len(input->records);
    return is_new_job;
}

static void add_record(struct input *input, struct record *record)
{
    struct record *earlier = nullptr;

    if (record->record_id) {
        unsigned index =
            get_entry(input, &input->record_index, (uintptr_t)record->record_id)->index;

        earlier = utarray_eltptr(input->records, index);
    }
    if (!earlier) {
        utarray_push_back(input->records, record);
    } else if (earlier->is_snapshot &&
               (!record->is_snapshot || record->elapsed_ns > earlier->elapsed_ns)) {
        free(earlier->miss_sources);
        *earlier = *record;
    } else {
        free(record->miss_sources);
    }
}

static void process_line(struct input *input, const char *path, size_t line_number,
                         const char *line, const char *end)
{
    constexpr size_t MARK_LENGTH = sizeof(BYTE_ORDER_MARK) - 1;
    struct record record;

    if ((size_t)(end - line) >= MARK_LENGTH && memcmp(line, BYTE_ORDER_MARK, MARK_LENGTH) == 0)
        line += MARK_LENGTH;
    while (end > line && (end[-1] == ' ' || end[-1] == '\t' || end[-1] == '\r'))
        end--;
    if (line == end)
        return;

    const char *error = parse_record(line, end - line, &record);
    if (error) {
        if (++input->skipped_line_count <= MAX_MESSAGE_COUNT)
            warnx("%s: line %zu is skipped: %s", path, line_number, error);
        return;
    }
    if (record.is_version_1 && infer_job(input, &record) &&
        input->inferred_job <= MAX_MESSAGE_COUNT)
        warnx("%s: line %zu is taken to start another job: it repeats rank %" PRIu64
              " and has no job "
              "ID. If the jobs overlapped, pass the records of one at a time.",
              path, line_number, record.rank);
    add_record(input, &record);
}

void read_file(struct input *input, const char *path)
{
    static char buffer[MAX_LINE_SIZE];
    bool is_standard_input = strcmp(path, "-") == 0;
    int fd = is_standard_input ? STDIN_FILENO : open(path, O_RDONLY);
    size_t line_number = 1, filled_size = 0;
    ssize_t read_size;

    if (fd < 0)
        err(EXIT_ERROR, "cannot open %s", path);
    if (is_standard_input)
        path = "standard input";
    while ((read_size = read(fd, buffer + filled_size, sizeof(buffer) - filled_size)) > 0) {
        char *line = buffer, *end = buffer + filled_size + read_size;

        for (char *newline; (newline = memchr(line, '\n', end - line)); line = newline + 1)
            process_line(input, path, line_number++, line, newline);
        filled_size = end - line;
        if (filled_size == sizeof(buffer))
            errx(EXIT_ERROR,
                 "%s: line %zu is longer than %zu bytes. Pass a file that PINCACHE_STATS_FILE "
                 "named, with one record on each line.",
                 path, line_number, MAX_LINE_SIZE);
        memmove(buffer, line, filled_size);
    }
    if (read_size < 0)
        err(EXIT_ERROR, "cannot read %s", path);
    process_line(input, path, line_number, buffer, buffer + filled_size);
    if (!is_standard_input)
        close(fd);
}
