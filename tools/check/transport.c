/* Asks the BTL component which transport reaches the next rank. */
#include "tools/check/steps.h"

#include <dlfcn.h>
#include <string.h>

void identify_transport(const struct ring *ring, struct result *result)
{
    const char *(*get_transport)(int world_rank) =
        (typeof(get_transport))dlsym(RTLD_DEFAULT, "mca_btl_pincache_get_transport");
    const char *name = get_transport ? get_transport(ring->next.rank) : nullptr;

    result->is_running = name != nullptr;
    if (name && strcmp(name, "verbs") == 0)
        result->transport = TRANSPORT_VERBS;
    else if (name && strcmp(name, "tcp") == 0)
        result->transport = TRANSPORT_TCP;
    MPI_Allreduce(&result->is_running, &result->is_running_in_all_ranks, 1, MPI_C_BOOL, MPI_LAND,
                  ring->communicator);
}
