#include "btl/module_state.h"
#include "util/cancellation.h"

#include <string.h>

void pc_failure_enqueue(struct pincache_btl_module *module, struct pincache_btl_endpoint *endpoint,
                        int error, const char *text)
{
    PC_DISABLE_CANCELLATION();
    /* `text` contains a host name from a peer. pincache_fail() makes it one printable line. */
    pincache_fail(error, "%s", text);
    text = pincache_last_error();

    size_t size = strlen(text) + 1;
    struct pc_failure *failure = malloc(sizeof(*failure) + size);

    if (!failure) {
        pincache_warn("%s", text);
        return;
    }
    *failure = (struct pc_failure){.endpoint = endpoint, .error = error};
    memcpy(failure->text, text, size);
    if (endpoint)
        endpoint->reference_count++;
    STAILQ_INSERT_TAIL(&module->state->failures, failure, queue_entry);
}
