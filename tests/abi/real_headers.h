/* Open MPI's own headers, and the meaning in them of each name that only openmpi/abi defines. */
#include <ompi_config.h>

#include <ompi/attribute/attribute.h>
#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/osc/base/base.h>
#include <ompi/request/grequest.h>
#include <ompi/runtime/mpiruntime.h>
#include <ompi/win/win.h>
#include <opal/mca/base/mca_base_pvar.h>
#include <opal/mca/btl/base/base.h>
#include <opal/mca/installdirs/base/base.h>
#include <opal/mca/rcache/base/base.h>
#include <opal/runtime/opal.h>
#include <opal/runtime/opal_params.h>
#include <opal/runtime/opal_progress.h>
#include <opal/util/argv.h>

#if OPAL_MAJOR_VERSION >= 5
#include <opal/mca/accelerator/accelerator.h>
#include <opal/mca/pmix/pmix-internal.h>
#define PC_MCA_CONVERTOR_DEVICE CONVERTOR_ACCELERATOR
#define PC_MCA_CONVERTOR_SKIP_DEVICE_QUERY CONVERTOR_SKIP_ACCELERATOR_INIT
#define PC_MCA_RCACHE_DEVICE_MEMORY MCA_RCACHE_FLAGS_ACCELERATOR_MEM
#define PC_MCA_BTL_FLAGS_DEVICE_GET MCA_BTL_FLAGS_ACCELERATOR_GET
#else
#include <opal/datatype/opal_datatype_cuda.h>
#include <opal/mca/pmix/pmix.h>
#define PC_MCA_CONVERTOR_DEVICE (CONVERTOR_CUDA | CONVERTOR_CUDA_UNIFIED)
#define PC_MCA_CONVERTOR_SKIP_DEVICE_QUERY CONVERTOR_SKIP_CUDA_INIT
#define PC_MCA_RCACHE_DEVICE_MEMORY MCA_RCACHE_FLAGS_CUDA_GPU_MEM
#define PC_MCA_BTL_FLAGS_DEVICE_GET MCA_BTL_FLAGS_CUDA_GET
#endif

#define PC_MCA_ACCESS_FLAGS_DISTANCE                                                               \
    (sizeof(mca_rcache_base_registration_t) -                                                      \
     offsetof(mca_rcache_base_registration_t, access_flags))

static_assert(offsetof(ompi_communicator_t, c_remote_group) ==
                  offsetof(ompi_communicator_t, c_local_group) + sizeof(MPI_Group),
              "pc_mca_locate_groups() needs adjacent groups");
