/* The registrar that registers each region in several protection domains. */
#include <pincache/verbs.h>

#include <errno.h>

static void deregister_keys(struct ibv_pd *const *pds, struct pincache_verbs_key *keys,
                            size_t count)
{
    for (size_t i = 0; i < count && pds[i]; i++) {
        struct pincache_registrar registrar;

        pincache_verbs_registrar(pds[i], &registrar);
        registrar.unpin(registrar.context, &keys[i]);
    }
}

static int register_in_group(void *context, void *base, size_t length, unsigned access,
                             void *handle)
{
    struct ibv_pd *const *pds = context;
    struct pincache_verbs_key *keys = handle;

    for (size_t i = 0; pds[i]; i++) {
        struct pincache_registrar registrar;

        pincache_verbs_registrar(pds[i], &registrar);
        int ret = registrar.pin(registrar.context, base, length, access, &keys[i]);
        if (ret < 0) {
            deregister_keys(pds, keys, i);
            return ret;
        }
    }
    return 0;
}

static void deregister_in_group(void *context, void *handle)
{
    deregister_keys(context, handle, SIZE_MAX);
}

int pincache_verbs_group_registrar(struct ibv_pd *const *pds, struct pincache_registrar *out)
{
    size_t count = 0;

    if (!pds || !pds[0] || !out)
        return pincache_fail(-EINVAL,
                             "%s is NULL: pass at least one protection domain, and a registrar to "
                             "fill",
                             !pds      ? "pds"
                             : !pds[0] ? "pds[0]"
                                       : "out");
    while (pds[count])
        count++;
    pincache_verbs_registrar(pds[0], out);
    out->context = (void *)pds;
    out->handle_size *= count;
    out->pin = register_in_group;
    out->unpin = deregister_in_group;
    return 0;
}
