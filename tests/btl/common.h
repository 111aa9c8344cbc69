/* The suite that every transport must pass. PINCACHE_TRANSPORT selects the transport. */
#ifndef TESTS_BTL_COMMON_H
#define TESTS_BTL_COMMON_H

#include "tests/support/node.h"
#include "util/memlock.h"

/* Two unconnected nodes in each test of add_pair_case(). A test that closes one sets it to nullptr.
 */
extern struct node *left, *right;

TCase *add_pair_case(Suite *suite, const char *name);

/*
 * Sends numbered messages of stream 0 until the receiver, which makes no progress call, has paused
 * the sender. Returns the number of messages.
 */
uint32_t send_until_paused(struct node *sender, struct pincache_btl_endpoint *endpoint);

void add_message_tests(Suite *suite);
void add_handler_tests(Suite *suite);
void add_backlog_tests(Suite *suite);
void add_transfer_tests(Suite *suite);
void add_connection_tests(Suite *suite);
void add_resource_tests(Suite *suite);
void add_thread_tests(Suite *suite);

/*
 * Returns whether all nodes of this process share an ordinary user's limit on pinned memory. Each
 * verbs node pins about 1.4 MiB of it.
 */
static inline bool is_pinned_memory_limited(void)
{
    return is_verbs_selected() && pc_get_memlock_limit() <= 8 << 20;
}

#endif
