#include "openmpi/osc/peers.h"

#include <pthread.h>
#include <stdlib.h>

/* The component's modex entry. Processes with different values do not share a window. */
static constexpr uint8_t PROTOCOL_VERSION = 1;

static constexpr size_t INITIAL_TABLE_SIZE = 32;

static const mca_base_component_t *modex_key;

/*
 * Both tables are keyed by BTL name. They avoid a modex query for each member of each window, which
 * takes seconds if the member has published nothing.
 */
static pthread_mutex_t table_mutex = PTHREAD_MUTEX_INITIALIZER;
static opal_hash_table_t support_table;  /* the value is non-null if the process is supported */
static opal_hash_table_t endpoint_table; /* the value is null if the process is unreachable */

int pc_mca_open_peers(const mca_base_component_t *component)
{
    uint8_t version = PROTOCOL_VERSION;
    int ret;

    modex_key = component;
    OBJ_CONSTRUCT(&support_table, opal_hash_table_t);
    OBJ_CONSTRUCT(&endpoint_table, opal_hash_table_t);
    if ((ret = opal_hash_table_init(&support_table, INITIAL_TABLE_SIZE)) == OPAL_SUCCESS &&
        (ret = opal_hash_table_init(&endpoint_table, INITIAL_TABLE_SIZE)) == OPAL_SUCCESS)
        ret = pc_mca_write_component_modex(modex_key, &version, sizeof(version));
    return ret;
}

void pc_mca_close_peers(void)
{
    if (!modex_key)
        return;
    OBJ_DESTRUCT(&support_table);
    OBJ_DESTRUCT(&endpoint_table);
    modex_key = nullptr;
}

typedef void *query_function(const struct pc_mca_btl_service *btl, opal_process_name_t name);

/* Returns a non-null pointer if the process `name` has an open BTL and this protocol version. */
static void *query_support(const struct pc_mca_btl_service *btl, opal_process_name_t name)
{
    uint8_t *version = nullptr;
    size_t size = 0;

    if (!btl->has_addresses(name))
        return nullptr;

    int ret = pc_mca_read_component_modex(modex_key, name, &version, &size);
    bool is_supported =
        ret == OPAL_SUCCESS && size == sizeof(*version) && *version == PROTOCOL_VERSION;

    free(version);
    return is_supported ? &support_table : nullptr;
}

static void *query_endpoint(const struct pc_mca_btl_service *btl, opal_process_name_t name)
{
    return btl->retain_endpoint(name);
}

/* Returns the value of `name` in `table`. If it has none, stores the result of `query` first. */
static void *find_or_query(opal_hash_table_t *table, query_function *query,
                           const struct pc_mca_btl_service *btl, uint64_t name)
{
    void *value;

    pthread_mutex_lock(&table_mutex);
    if (opal_hash_table_get_value_uint64(table, name, &value) != OPAL_SUCCESS) {
        value = query(btl, pc_mca_decode_name(name));
        /* If this fails, the next call repeats the query. */
        (void)opal_hash_table_set_value_uint64(table, name, value);
    }
    pthread_mutex_unlock(&table_mutex);
    return value;
}

static uint64_t get_member_name(MPI_Group group, int rank)
{
    return pc_mca_encode_name(pc_mca_get_member_name(group, rank));
}

bool pc_mca_is_group_supported(const struct pc_mca_btl_service *btl, MPI_Group group)
{
    for (int rank = 0; rank < ompi_group_size(group); rank++) {
        if (rank != ompi_group_rank(group) &&
            !find_or_query(&support_table, query_support, btl, get_member_name(group, rank)))
            return false;
    }
    return true;
}

struct pincache_btl_endpoint *pc_mca_get_peer_endpoint(const struct pc_mca_btl_service *btl,
                                                       uint64_t name)
{
    return find_or_query(&endpoint_table, query_endpoint, btl, name);
}

bool pc_mca_is_group_reachable(const struct pc_mca_btl_service *btl, MPI_Group group)
{
    for (int rank = 0; rank < ompi_group_size(group); rank++) {
        if (rank != ompi_group_rank(group) &&
            !pc_mca_get_peer_endpoint(btl, get_member_name(group, rank)))
            return false;
    }
    return true;
}
