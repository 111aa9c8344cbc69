/* Includes the declarations of libopen-pal, and hides the differences between 4.1 and 5.0. */
#ifndef OPENMPI_OMPI_COMPAT_H
#define OPENMPI_OMPI_COMPAT_H

#include "openmpi/abi/btl.h"
#include "openmpi/abi/variable.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#if OPAL_MAJOR_VERSION >= 5

/* Publishes a copy of `data` to all processes as the modex entry `key`. Returns an OPAL code. */
static inline int pc_mca_write_modex(const char *key, const void *data, size_t size)
{
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT,
                          .data.bo = {.bytes = (char *)data, .size = size}};

    return PMIx_Put(PMIX_GLOBAL, key, &value) == PMIX_SUCCESS ? OPAL_SUCCESS : OPAL_ERROR;
}

/*
 * Reads the modex entry `key` of the process `name` into *data, which the caller frees. Without
 * a timeout, the read hangs if a process on another host lacks the entry. With PMIX_IMMEDIATE, it
 * would also fail for an entry that this host has not fetched yet.
 */
static inline int pc_mca_read_modex(const char *key, opal_process_name_t name, uint8_t **data,
                                    size_t *size)
{
    constexpr int TIMEOUT_SECONDS = 10;
    const pmix_info_t timeout = {.key = PMIX_TIMEOUT,
                                 .value = {.type = PMIX_INT, .data.integer = TIMEOUT_SECONDS}};
    pmix_proc_t process = {.rank = name.vpid};
    pmix_value_t *value = nullptr;

    (void)opal_pmix_convert_jobid(process.nspace, name.jobid);
    if (PMIx_Get(&process, key, &timeout, 1, &value) != PMIX_SUCCESS || !value)
        return OPAL_ERR_NOT_FOUND;
    *data = (uint8_t *)value->data.bo.bytes;
    *size = value->data.bo.size;
    free(value);
    return OPAL_SUCCESS;
}

/* Returns the host name of `proc`, which the caller frees. */
static inline char *pc_mca_copy_hostname(const opal_proc_t *proc)
{
    return opal_get_proc_hostname(proc);
}

/* Returns whether `address` is in an accelerator's memory, which the processor must not access. */
static inline bool pc_mca_is_device_memory(const void *address)
{
    return opal_accelerator.check_addr(address, &(int){}, &(uint64_t){}) > 0;
}

/* Asks mpirun to abort the job with status 1. It may return before the job ends. */
static inline void pc_mca_request_abort(const char *text)
{
    (void)PMIx_Abort(1, text, nullptr, 0);
}

/* Passes a received message to the active-message `handler` of its `tag`. */
static inline void pc_mca_invoke_handler(const mca_btl_active_message_callback_t *handler,
                                         mca_btl_base_module_t *btl,
                                         struct mca_btl_base_endpoint_t *endpoint,
                                         mca_btl_base_tag_t tag, mca_btl_base_segment_t *segment)
{
    const mca_btl_base_receive_descriptor_t descriptor = {.endpoint = endpoint,
                                                          .des_segments = segment,
                                                          .des_segment_count = 1,
                                                          .tag = tag,
                                                          .cbdata = handler->cbdata};

    handler->cbfunc(btl, &descriptor);
}

#else /* Open MPI 4.1: the same functions */

static inline int pc_mca_write_modex(const char *key, const void *data, size_t size)
{
    opal_value_t value;

    OBJ_CONSTRUCT(&value, opal_value_t);
    value.key = (char *)key;
    value.type = OPAL_BYTE_OBJECT;
    value.data.bo.bytes = (uint8_t *)data;
    value.data.bo.size = (int32_t)size;

    /* `value` owns no memory, so its destructor must not run. */
    return opal_pmix.put(OPAL_PMIX_GLOBAL, &value);
}

static inline int pc_mca_read_modex(const char *key, opal_process_name_t name, uint8_t **data,
                                    size_t *size)
{
    opal_value_t *value = nullptr;

    if (opal_pmix.get(&name, key, nullptr, &value) != OPAL_SUCCESS || !value)
        return OPAL_ERR_NOT_FOUND;
    *data = value->data.bo.bytes;
    *size = (size_t)value->data.bo.size;
    value->data.bo.bytes = nullptr;
    OBJ_RELEASE(value);
    return OPAL_SUCCESS;
}

static inline char *pc_mca_copy_hostname(const opal_proc_t *proc)
{
    return strdup(opal_get_proc_hostname(proc));
}

static inline bool pc_mca_is_device_memory(const void *address)
{
    return opal_cuda_check_one_buf && opal_cuda_check_one_buf((char *)address, nullptr);
}

static inline void pc_mca_request_abort(const char *text)
{
    (void)opal_pmix.abort(1, text, nullptr);
}

static inline void pc_mca_invoke_handler(const mca_btl_active_message_callback_t *handler,
                                         mca_btl_base_module_t *btl,
                                         struct mca_btl_base_endpoint_t *, mca_btl_base_tag_t tag,
                                         mca_btl_base_segment_t *segment)
{
    mca_btl_base_descriptor_t descriptor = {.des_segments = segment, .des_segment_count = 1};

    handler->cbfunc(btl, tag, &descriptor, handler->cbdata);
}

#endif

/* As pc_mca_write_modex(), under the key of `component`. */
static inline int pc_mca_write_component_modex(const mca_base_component_t *component,
                                               const void *data, size_t size)
{
    char *key = mca_base_component_to_string(component);
    int ret = key ? pc_mca_write_modex(key, data, size) : OPAL_ERR_OUT_OF_RESOURCE;

    free(key);
    return ret;
}

/* As pc_mca_read_modex(), under the key of `component`. */
static inline int pc_mca_read_component_modex(const mca_base_component_t *component,
                                              opal_process_name_t name, uint8_t **data,
                                              size_t *size)
{
    char *key = mca_base_component_to_string(component);
    int ret = key ? pc_mca_read_modex(key, name, data, size) : OPAL_ERR_OUT_OF_RESOURCE;

    free(key);
    return ret;
}

#endif
