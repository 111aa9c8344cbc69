/* The convertor, which packs the data of a datatype, and the detection of device memory. */
#ifndef OPENMPI_ABI_CONVERTOR_H
#define OPENMPI_ABI_CONVERTOR_H

#include "openmpi/abi/object.h"

#include <sys/uio.h>

/* Bits of a convertor's `flags`. The lower 16 are copied from its datatype. */
constexpr uint32_t OPAL_DATATYPE_FLAG_CONTIGUOUS = 1 << 4; /* one element has no gaps */
constexpr uint32_t OPAL_DATATYPE_FLAG_NO_GAPS = 1 << 5;    /* an array of elements has none */
constexpr uint32_t CONVERTOR_HOMOGENEOUS = 1 << 19;        /* the peer has the same data formats */
constexpr uint32_t PC_MCA_CONVERTOR_SKIP_DEVICE_QUERY = 1 << 30;

/* The buffer is in device memory. Version 4.1 has a second bit for unified memory. */
constexpr uint32_t PC_MCA_CONVERTOR_DEVICE = 1 << 22 | (OPAL_MAJOR_VERSION >= 5 ? 0 : 1 << 28);

typedef struct opal_datatype_t {
    opal_object_t super;
    void *reserved;
    size_t size;
    ptrdiff_t true_lb, true_ub; /* the bounds of the data */
    ptrdiff_t lb, ub;           /* the bounds that define the extent */
    char remainder;
} opal_datatype_t;

typedef struct opal_convertor_t {
    opal_object_t super;
    uint32_t reserved_architecture;
    uint32_t flags;
    void *reserved_sizes[2];
    const opal_datatype_t *pDesc;
    void *reserved_description;
    size_t count;
    void *reserved_stack_size;
    unsigned char *pBaseBuf;
    void *reserved_stack[5];
    size_t bConverted; /* the number of bytes that have been packed */
    char remainder;
} opal_convertor_t;

extern uint32_t opal_local_arch;
extern const opal_datatype_t opal_datatype_int4;

opal_datatype_t *opal_datatype_create(int32_t element_count);
int32_t opal_datatype_add(opal_datatype_t *datatype, const opal_datatype_t *element, size_t count,
                          ptrdiff_t displacement, ptrdiff_t stride);
int32_t opal_datatype_resize(opal_datatype_t *datatype, ptrdiff_t lower_bound, ptrdiff_t extent);
int32_t opal_datatype_commit(opal_datatype_t *datatype);

opal_convertor_t *opal_convertor_create(int32_t remote_architecture, int32_t mode);
int32_t opal_convertor_prepare_for_send(opal_convertor_t *convertor,
                                        const opal_datatype_t *datatype, size_t count,
                                        const void *buffer);
int32_t opal_convertor_prepare_for_recv(opal_convertor_t *convertor,
                                        const opal_datatype_t *datatype, size_t count,
                                        const void *buffer);

/* These three return 1 at the end of the data, 0 before it, or a negative OPAL error code. */
int32_t opal_convertor_pack(opal_convertor_t *convertor, struct iovec *blocks,
                            uint32_t *block_count, size_t *size);
int32_t opal_convertor_unpack(opal_convertor_t *convertor, struct iovec *blocks,
                              uint32_t *block_count, size_t *size);
int32_t opal_convertor_raw(opal_convertor_t *convertor, struct iovec *blocks, uint32_t *block_count,
                           size_t *size);

/* Returns whether the data is non-contiguous or in device memory, and so must be copied. */
static inline bool pc_mca_needs_packing(const opal_convertor_t *convertor)
{
    uint32_t flags = convertor->flags;

    return (flags & (CONVERTOR_HOMOGENEOUS | PC_MCA_CONVERTOR_DEVICE)) != CONVERTOR_HOMOGENEOUS ||
           !((flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
             ((flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) && convertor->count == 1));
}

/* Stores the address of the next byte to pack. The data must be contiguous. */
static inline void opal_convertor_get_current_pointer(const opal_convertor_t *convertor, void **out)
{
    /* The sum is of integers, because pBaseBuf is null for MPI_BOTTOM. */
    *out = (void *)((uintptr_t)convertor->pBaseBuf + (uintptr_t)convertor->pDesc->true_lb +
                    convertor->bConverted);
}

#if OPAL_MAJOR_VERSION >= 5

constexpr int MCA_ACCELERATOR_NO_DEVICE_ID = -1;

typedef unsigned opal_accelerator_transfer_type_t;
typedef int (*opal_accelerator_base_module_memcpy_fn_t)(int destination_device, int source_device,
                                                        void *destination, const void *source,
                                                        size_t size,
                                                        opal_accelerator_transfer_type_t direction);

typedef struct opal_accelerator_base_module_t {
    /* Returns a positive number if `address` is in device memory. */
    int (*check_addr)(const void *address, int *device, uint64_t *flags);
    void *reserved_streams[5];
    opal_accelerator_base_module_memcpy_fn_t mem_copy, mem_move;
    char remainder;
} opal_accelerator_base_module_t;

extern opal_accelerator_base_module_t opal_accelerator;

#else

/* Only a CUDA-aware library defines this function. Otherwise its address is null. */
[[gnu::weak]] bool opal_cuda_check_one_buf(char *address, opal_convertor_t *convertor);

#endif

#endif
