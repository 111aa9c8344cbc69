#include "monitor/doorbell.h"

#include "util/atomic.h"
#include "util/process.h"
#include "util/raw_syscall.h"

#include <sys/mman.h>

static constexpr unsigned MAX_DOORBELLS = 8;

/* A forked child keeps these. They change only with the startup mutex held. */
static uintptr_t pages[MAX_DOORBELLS];
static unsigned page_count;

/* The number of threads in pc_doorbell_ring_all(). */
static unsigned ringer_count;

bool pc_doorbell_add(uintptr_t page)
{
    if (page_count == MAX_DOORBELLS)
        return false;
    PC_STORE_RELAXED(pages[page_count], page);
    /* Pairs with the second load in pc_doorbell_ring_all(). */
    __atomic_store_n(&page_count, page_count + 1, __ATOMIC_SEQ_CST);
    return true;
}

void pc_doorbell_remove(void)
{
    /* This and the load pair with the increment and the second load in pc_doorbell_ring_all(). */
    __atomic_store_n(&page_count, page_count - 1, __ATOMIC_SEQ_CST);
    /* A ring after the munmap could remove pages from a new mapping, so the page is then leaked. */
    if (!__atomic_load_n(&ringer_count, __ATOMIC_SEQ_CST))
        PC_RAW_SYSCALL(SYS_munmap, (long)pages[page_count], (long)pc_page_size);
}

void pc_doorbell_ring(uintptr_t page)
{
    /* MADV_REMOVE fails on a page that mlockall() has locked. */
    if (PC_RAW_SYSCALL(SYS_madvise, (long)page, (long)pc_page_size, MADV_REMOVE) < 0 &&
        PC_RAW_SYSCALL(SYS_munlock, (long)page, (long)pc_page_size) == 0)
        PC_RAW_SYSCALL(SYS_madvise, (long)page, (long)pc_page_size, MADV_REMOVE);
}

void pc_doorbell_ring_all(void)
{
    if (!PC_LOAD_RELAXED(page_count))
        return;
    /* These two pair with the accesses in pc_doorbell_remove(). */
    __atomic_fetch_add(&ringer_count, 1, __ATOMIC_SEQ_CST);
    for (unsigned i = __atomic_load_n(&page_count, __ATOMIC_SEQ_CST); i--;)
        pc_doorbell_ring(PC_LOAD_RELAXED(pages[i]));
    /* Pairs with the load in pc_doorbell_remove(). */
    __atomic_fetch_sub(&ringer_count, 1, __ATOMIC_SEQ_CST);
}
