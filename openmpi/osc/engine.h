/* Finds the BTL component, and runs the protocol's engine on its library instance. */
#ifndef OPENMPI_OSC_ENGINE_H
#define OPENMPI_OSC_ENGINE_H

#include "openmpi/btl_service.h"
#include "openmpi/osc/protocol/osc.h"

/* Returns nullptr unless this process sends its messages with pincache's BTL enabled. */
const struct pc_mca_btl_service *pc_mca_find_btl(void);

/* Opens the engine at the first call. Returns nullptr after an error. The BTL must be in use. */
struct pc_osc_engine *pc_mca_get_engine(void);

/* Closes the engine if it is open. It must have no window. */
void pc_mca_close_engine(void);

#endif
