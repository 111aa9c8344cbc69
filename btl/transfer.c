/* Starting puts, gets and atomics. */
#include "btl/access_check.h"
#include "btl/module_state.h"

#include <errno.h>
#include <string.h>

static int check_transfer(const struct pincache_btl_module *module, enum pc_op_kind kind,
                          const struct pincache_btl_transfer *transfer) PC_REQUIRES(pc_module_lock)
{
    struct pc_registration *registration = (void *)transfer->registration;
    uintptr_t address = (uintptr_t)transfer->local;

    if (!transfer->key)
        return pincache_fail(-EINVAL,
                             "transfer->key is NULL; pass the key of the peer's registration");
    if (transfer->length > PTRDIFF_MAX)
        return pincache_fail(-EINVAL, "transfer->length (%zu) exceeds PTRDIFF_MAX",
                             transfer->length);
    if (transfer->length == 0 || (kind == PC_OP_ATOMIC && !address))
        return 0;
    if (!address)
        return pincache_fail(-EINVAL, "transfer->local is NULL, but transfer->length is %zu",
                             transfer->length);
    if (!registration)
        return 0;
    if (registration->module != module)
        return pincache_fail(
            -EINVAL, "transfer->registration belongs to another module (%s) than the endpoint (%s)",
            registration->module->attributes.name, module->attributes.name);
    if (!pc_registration_contains(registration, address, transfer->length))
        return pincache_fail(
            -EINVAL,
            "transfer->local (%zu bytes at %p) is outside transfer->registration (%zu bytes at %p)",
            transfer->length, transfer->local, registration->length, (void *)registration->base);
    if (!pc_registration_is_usable(registration, address, transfer->length, kind != PC_OP_PUT))
        return pincache_fail(-EFAULT, "transfer->local (%zu bytes at %p) is unmapped or read-only",
                             transfer->length, transfer->local);
    return 0;
}

static int start_transfer(struct pincache_btl_endpoint *endpoint,
                          const struct pincache_btl_transfer *request, enum pc_op_kind kind,
                          uint8_t operation, uint64_t operand, uint64_t compare)
{
    struct pc_connection *connection = &endpoint->connection;
    struct pc_transfer *transfer = nullptr;

    pc_module_acquire_lock(connection->module);

    int ret = check_transfer(connection->module, kind, request);

    if (ret == 0)
        ret = pc_connection_request_connect(connection);
    if (ret == 0 && !(transfer = pc_transfer_allocate(connection, kind)))
        ret = pincache_fail(-ENOMEM, "out of memory for a transfer");
    if (transfer) {
        transfer->op.tag = operation;
        transfer->public = *request;
        transfer->public.key = memcpy(transfer->key, request->key, sizeof(transfer->key));
        transfer->operand = operand;
        transfer->compare = compare;
        pc_connection_submit_operation(connection, &transfer->op, request->length);
    }
    pc_module_release_lock(connection->module);
    return ret;
}

int pincache_btl_put(struct pincache_btl_endpoint *endpoint,
                     const struct pincache_btl_transfer *transfer)
{
    return start_transfer(endpoint, transfer, PC_OP_PUT, 0, 0, 0);
}

int pincache_btl_put_ordered(struct pincache_btl_endpoint *endpoint,
                             const struct pincache_btl_transfer *transfer)
{
    return start_transfer(endpoint, transfer, PC_OP_PUT, true, 0, 0);
}

int pincache_btl_get(struct pincache_btl_endpoint *endpoint,
                     const struct pincache_btl_transfer *transfer)
{
    return start_transfer(endpoint, transfer, PC_OP_GET, 0, 0, 0);
}

int pincache_btl_atomic(struct pincache_btl_endpoint *endpoint,
                        const struct pincache_btl_transfer *transfer,
                        enum pincache_btl_atomic operation, uint64_t operand, uint64_t compare)
{
    const struct pincache_btl_attributes *attributes = &endpoint->connection.module->attributes;

    if ((unsigned)operation > PINCACHE_BTL_XOR || !(attributes->atomics >> operation & 1) ||
        !(transfer->length == 8 || (transfer->length == 4 && attributes->atomics_32)))
        return pincache_fail(-EOPNOTSUPP,
                             "%s does not support atomic operation %d with transfer->length %zu; "
                             "see pincache_btl_attributes()",
                             attributes->name, (int)operation, transfer->length);
    if (transfer->remote % transfer->length)
        return pincache_fail(
            -EINVAL, "transfer->remote (%#" PRIx64 ") is not aligned to transfer->length (%zu)",
            transfer->remote, transfer->length);
    return start_transfer(endpoint, transfer, PC_OP_ATOMIC, operation, operand, compare);
}
