#include "tests/btl/common.h"

struct node *left, *right;

static void open_pair(void)
{
    left = open_node(1);
    right = open_node(2);
}

static void close_pair(void)
{
    if (left)
        close_node(left);
    if (right)
        close_node(right);
}

TCase *add_pair_case(Suite *suite, const char *name)
{
    TCase *tcase = add_node_case(suite, name);

    tcase_add_checked_fixture(tcase, open_pair, close_pair);
    return tcase;
}
