/* Chooses the transports from the settings. No other file of the core names a transport. */
#ifndef BTL_TRANSPORT_SELECT_H
#define BTL_TRANSPORT_SELECT_H

#include "btl/transport.h"

/* Opens the modules of the transports that `btl->config` selects, the preferred one first. */
[[nodiscard]] int pc_open_transports(struct pincache_btl *btl);

/* Reports what pc_open_transports() would do under `config`, and why. */
void pc_describe_transports(const struct pincache_btl_config *config, pc_report_fn *report,
                            void *context);

#endif
