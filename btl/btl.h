/* A BTL instance. Except where noted, its members are constant once pincache_btl_open() returns. */
#ifndef BTL_BTL_H
#define BTL_BTL_H

#include "btl/handlers.h"
#include "btl/progress_thread.h"
#include "proc/peers.h"

#include <pincache/btl.h>

#include <stdatomic.h>

/* The size of a buffer for the cause of an error. */
constexpr size_t PC_ERROR_TEXT_SIZE = 1024;

struct pincache_btl {
    struct pincache_btl_host application;
    struct pincache_btl_config config;
    struct pincache_config cache_config;

    struct pincache_btl_module *modules[PC_MAX_PORTS];
    unsigned module_count;

    struct pc_modex local; /* this process's modex, decoded */
    void *modex;           /* the same, encoded */
    size_t modex_size;

    bool is_open; /* atomic; set when pincache_btl_open() succeeds */

    struct pc_peers peers;                 /* has its own lock */
    atomic_flag has_warned_about_fallback; /* set by any thread */
    struct pc_progress_thread progress_thread;
    struct pc_handler_table handlers; /* has its own lock */

    pthread_mutex_t start_mutex; /* start.c; held, before any other lock, while the BTL starts */
    bool is_started;             /* start.c; atomic */
};

#endif
