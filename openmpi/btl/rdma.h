/* Implements Open MPI's memory registration, put and get functions. */
#ifndef OPENMPI_BTL_RDMA_H
#define OPENMPI_BTL_RDMA_H

#include "openmpi/ompi_compat.h"

void pc_mca_set_rdma_functions(mca_btl_base_module_t *btl);

#endif
