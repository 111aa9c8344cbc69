#include "openmpi/btl/statistics.h"

#include "openmpi/btl/fallback.h"
#include "openmpi/btl/routes.h"

#include <stdio.h>

bool pc_mca_extend_record(void *, struct pincache_record *record)
{
    const char *btl_name;
    size_t outranked_count = pc_mca_get_outranked_count(&btl_name);
    char note[256];

    pincache_record_add_number(record, "fallback_peers", pc_mca_get_fallback_count());
    pincache_record_add_number(record, "outranked_peers", outranked_count);
    if (outranked_count) {
        pincache_record_add_text(record, "outranked_by", btl_name);
        snprintf(note, sizeof(note),
                 "btl/%s outranks pincache, and carries the messages to other hosts. To use "
                 "pincache, leave %s out of the btl parameter.",
                 btl_name, btl_name);
        pincache_record_set_note(record, note);
    }
    return true;
}
