#include "openmpi/osc/protocol/protection.h"
#include "openmpi/osc/protocol/device_memory.h"

#include "util/access_probe.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

/* This many probes take about as long as one scan of the mappings of an MPI process. */
constexpr uint64_t PROBES_PER_SCAN = 2048;

static constexpr char MAPS_LINE_FORMAT[] = "%" SCNx64 "-%" SCNx64 " %4s%*[^\n]";

/* Follows the mappings that permit one kind of access, in ascending order. */
struct coverage {
    uint64_t end;    /* of the last such mapping */
    bool is_partial; /* an attachment overlaps a gap between them */
};

static void add_mapping(struct coverage *coverage, const struct pc_osc_attachments *attachments,
                        uint64_t start, uint64_t end)
{
    coverage->is_partial |= pc_osc_overlaps_attachment(attachments, coverage->end, start);
    coverage->end = end;
}

/* If /proc is unusable, nothing is verified and every access is probed. */
static void scan_mappings(struct pc_osc_window *window) PC_OSC_LOCKED
{
    const struct pc_osc_attachments *attachments = &window->control->attachments;
    FILE *maps = fopen("/proc/thread-self/maps", "re");
    struct coverage readable = {}, writable = {};
    uint64_t start, end;
    char permissions[5];

    /* NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): addresses fit 64 bits. */
    while (maps && fscanf(maps, MAPS_LINE_FORMAT, &start, &end, permissions) == 3) {
        if (permissions[0] == 'r')
            add_mapping(&readable, attachments, start, end);
        if (permissions[0] == 'r' && permissions[1] == 'w')
            add_mapping(&writable, attachments, start, end);
    }
    if (maps)
        (void)fclose(maps);
    add_mapping(&readable, attachments, UINT64_MAX, UINT64_MAX);
    add_mapping(&writable, attachments, UINT64_MAX, UINT64_MAX);
    window->protection = (struct pc_osc_protection){.is_scanned = true,
                                                    .is_readable = !readable.is_partial,
                                                    .is_writable = !writable.is_partial};
}

static bool probe_pages(const struct pc_osc_run *run, uint64_t page_size, bool is_write)
{
    uint64_t previous_page = UINT64_MAX;

    for (uint64_t i = 0; i < run->count; i++) {
        uint64_t start = (uint64_t)run->offset + i * (uint64_t)run->stride;

        for (uint64_t page = start & -page_size; page < start + run->length; page += page_size) {
            if (page != previous_page && !pc_is_word_accessible(MAX(page, start), is_write))
                return false;
            previous_page = page;
        }
    }
    return true;
}

bool pc_osc_probe_run(struct pc_osc_window *window, struct pc_osc_action action,
                      const struct pc_osc_run *run)
{
    struct pc_osc_protection *protection = &window->protection;
    uint64_t page_size = (uint64_t)getpagesize();

    /* The driver checks the access. */
    if (pc_osc_get_local_pid(window->has_device_memory, (uint64_t)run->offset))
        return true;
    protection->probe_count += run->count * howmany(run->length, page_size);
    if (!protection->is_scanned && protection->probe_count > PROBES_PER_SCAN)
        scan_mappings(window);
    return pc_osc_is_access_verified(window, action) ||
           probe_pages(run, page_size, action.reduction != PC_OSC_NO_OP);
}
