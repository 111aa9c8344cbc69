/*
 * Compiles only if our declarations of CUDA's driver API agree with cuda.h. The compiler compares
 * each function, since both headers declare it. declarations.sh supplies cuda.h.
 */
#if __has_include(<cuda.h>)
#include <cuda.h>

#include "tests/gpu/cuda_api.h"

#define COMPARE_CONSTANT(name, value) static_assert(CU_##name == (value));
PC_CUDA_CONSTANTS(COMPARE_CONSTANT)
TEST_CUDA_CONSTANTS(COMPARE_CONSTANT)

#define COMPARE_ERROR(name, value) static_assert(CUDA_ERROR_##name == (value));
TEST_CUDA_ERRORS(COMPARE_ERROR)

#define COMPARE_MEMBER(ours, our_member, theirs, their_member)                                     \
    static_assert(sizeof(struct ours) == sizeof(theirs) &&                                         \
                  offsetof(struct ours, our_member) == offsetof(theirs, their_member))
COMPARE_MEMBER(allocation_properties, type, CUmemAllocationProp, type);
COMPARE_MEMBER(allocation_properties, location_type, CUmemAllocationProp, location.type);
COMPARE_MEMBER(allocation_properties, device, CUmemAllocationProp, location.id);
COMPARE_MEMBER(allocation_properties, is_rdma_capable, CUmemAllocationProp,
               allocFlags.gpuDirectRDMACapable);
COMPARE_MEMBER(access_description, location_type, CUmemAccessDesc, location.type);
COMPARE_MEMBER(access_description, device, CUmemAccessDesc, location.id);
COMPARE_MEMBER(access_description, flags, CUmemAccessDesc, flags);
#endif
