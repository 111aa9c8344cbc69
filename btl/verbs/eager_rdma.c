#include "btl/verbs/module.h"

static constexpr uint32_t MIN_SENDS_FOR_RING = 16;

void pc_eager_try_open_ring(struct pc_verbs_connection *connection)
{
    struct pc_eager_poll_set *set = &connection->module->rings;

    if (connection->received_count < MIN_SENDS_FOR_RING || set->count == PC_MAX_EAGER_RINGS ||
        connection->base->is_self)
        return;
    set->rings[set->count++] = &connection->ring;
    connection->ring.slots = connection->control->ring;
    connection->ring.granted_limit = PC_EAGER_SLOTS;
}

void pc_eager_close_ring(struct pc_verbs_connection *connection)
{
    struct pc_eager_poll_set *set = &connection->module->rings;

    for (unsigned i = 0; i < set->count; i++)
        if (set->rings[i] == &connection->ring)
            set->rings[i] = set->rings[--set->count];
}

int pc_eager_deliver_messages(struct pc_eager_ring *ring)
{
    struct pc_verbs_connection *connection =
        PC_CONTAINER_OF(ring, struct pc_verbs_connection, ring);
    int count = 0;

    /* The comparison with `granted_limit` ignores a message that the peer had no slot for. */
    for (; connection->base && pc_eager_has_message(ring) &&
           ring->delivered_count != ring->granted_limit;
         count++) {
        struct pc_eager_slot *slot = &ring->slots[ring->delivered_count % PC_EAGER_SLOTS];
        const struct pc_eager_header *header = &slot->header;
        size_t length = PC_LOAD_RELAXED(header->length);

        if (length > sizeof(slot->data) ||
            header->checksum != pc_eager_compute_checksum(header, length))
            break;
        /*
         * Pairs with the adapter's DMA writes of the slot, which the checksum's loads observed.
         * Later loads, including the application's, cannot return older contents.
         */
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        if (header->length != length ||
            le32toh(header->preceding_sends) != connection->received_count)
            break;
        connection->idle_intervals = 0;
        ring->write_limit = header->ring_limit;
        ring->delivered_count++;
        ring->reference_count++;
        pc_connection_deliver_message(connection->base, header->tag, slot->data, length,
                                      (void *)((uintptr_t)connection | PC_EAGER_BUFFER_FLAG));
    }
    return count;
}

/* Nested callbacks release messages in any order, so slots are granted when all are released. */
void pc_eager_release_message(struct pc_verbs_connection *connection)
{
    struct pc_eager_ring *ring = &connection->ring;

    assert(ring->reference_count > 0);
    if (--ring->reference_count)
        return;
    ring->granted_limit = ring->delivered_count + PC_EAGER_SLOTS;
    if (!connection->base)
        pc_verbs_release_connection(connection);
}
