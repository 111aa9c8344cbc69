/* Two BTLs in this process, which transfer data to each other as two ranks would. */
#ifndef TOOLS_INFO_LOOPBACK_CHECK_H
#define TOOLS_INFO_LOOPBACK_CHECK_H

#include "tools/info/sections.h"

struct btl_pair {
    struct pincache_btl *btls[2];
    int status; /* of the current transfer: 0, a negative errno, or positive while it is pending */
};

/* Returns 0 or a negative errno, and then pincache_last_error() has the cause. */
[[nodiscard]] int open_btl_pair(struct btl_pair *pair, const struct configs *job_configs);
void close_btl_pair(struct btl_pair *pair);

/*
 * Copies `size` bytes with a put or a get on the module at `module_index`, and waits for
 * completion. Returns as open_btl_pair() does. After a failure, the only valid call is
 * close_btl_pair().
 */
[[nodiscard]] int transfer_between_btls(struct btl_pair *pair, size_t module_index, bool uses_put,
                                        void *destination, void *source, size_t size);

#endif
