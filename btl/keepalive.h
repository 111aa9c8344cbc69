/*
 * Detects peers whose host has stopped answering. The peer's kernel or adapter answers the probes,
 * so a process that is stopped or does not poll is not reported as lost.
 */
#ifndef BTL_KEEPALIVE_H
#define BTL_KEEPALIVE_H

struct pincache_btl_module;

/* Starts the module's timer, which stops when it has no connection left. Progress thread only. */
void pc_keepalive_start(struct pincache_btl_module *module);

#endif
