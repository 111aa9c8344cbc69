#include "util/call_site.h"

#include "util/atomic.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <stdcountof.h>
#include <stdint.h>
#include <string.h>

constexpr int MAX_FRAMES = 48;

static bool is_library_object(const void *address)
{
    static const char *const prefixes[] = {"libpincache", "mca_",        "libmca_", "libmpi",
                                           "libopen-pal", "libopen-rte", "libasan", "libtsan"};
    Dl_info info;

    if (!dladdr(address, &info) || !info.dli_fname)
        return false;
    for (size_t i = 0; i < countof(prefixes); i++)
        if (strncmp(basename(info.dli_fname), prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

/* Caches the results, because dladdr() searches the object's whole symbol table. */
static bool is_library_code(uintptr_t address)
{
    static uintptr_t cache[509]; /* each entry is an address times 2, plus the result */
    uintptr_t *slot = &cache[address % countof(cache)], entry = PC_LOAD_RELAXED(*slot);

    if (entry >> 1 != address) {
        entry = address << 1 | is_library_object((const void *)address);
        PC_STORE_RELAXED(*slot, entry);
    }
    return entry & 1;
}

struct pc_call_site pc_find_call_site(void)
{
    void *frames[MAX_FRAMES];
    int frame_count = backtrace(frames, MAX_FRAMES);
    struct pc_call_site site = {};

    for (int i = 0; i < frame_count && !site.caller; i++) {
        const char *call_address = (const char *)frames[i] - 1;

        if (is_library_code((uintptr_t)call_address))
            site.callee = call_address;
        else
            site.caller = call_address;
    }
    return site;
}
