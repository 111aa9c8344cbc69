// Acquires buffers in Go's heap after garbage collections, which discard its pages by a madvise
// that bypasses libc. Prints the counts of stale acquires, of hits and of all acquires.
//
// The registrar pins a region's first page by splicing it into a pipe.
package main

/*
#define _GNU_SOURCE
#include <pincache/rcache.h>

#include <fcntl.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

static struct pincache *cache;
static int copy_pipe[2];

static int pin_first_page(void *context, void *base, size_t length, unsigned access, void *handle)
{
    int *fds = handle;

    if (pipe(fds) < 0 || vmsplice(fds[1], &(struct iovec){base, sizeof(long)}, 1, 0) < 0)
        abort();
    return 0;
}

static void unpin_first_page(void *context, void *handle)
{
    close(((int *)handle)[0]);
    close(((int *)handle)[1]);
}

static void open_cache(void)
{
    struct pincache_registrar registrar = {
        .handle_size = 2 * sizeof(int), .pin = pin_first_page, .unpin = unpin_first_page};

    if (pipe(copy_pipe) < 0 || pincache_open(&registrar, NULL, &cache) < 0)
        abort();
}

// Writes a new value to the page-aligned `buffer`. Returns 1 if the pinned page lacks it.
static int count_stale_acquire(void *buffer, size_t length)
{
    static long expected;
    struct pincache_region *region;
    long actual;

    *(volatile long *)buffer = ++expected;
    if (pincache_acquire(cache, buffer, length, 0, &region) < 0 ||
        tee(*(int *)pincache_handle(region), copy_pipe[1], sizeof(actual), 0) < 0 ||
        read(copy_pipe[0], &actual, sizeof(actual)) < 0)
        abort();
    pincache_release(cache, region);
    return actual != expected;
}

static uint64_t get_hit_count(void)
{
    struct pincache_stats stats;

    if (pincache_get_stats(cache, &stats) < 0)
        abort();
    return stats.hits;
}
*/
import "C"

import (
	"fmt"
	"runtime/debug"
	"time"
	"unsafe"
)

const (
	roundCount   = 8
	bufferCount  = 4
	acquireCount = 100
	bufferBytes  = 1 << 20
)

func main() {
	staleCount := 0

	C.open_cache()
	for round := 0; round < roundCount; round++ {
		var buffers [bufferCount][]byte

		for i := range buffers {
			buffers[i] = make([]byte, bufferBytes)
		}
		for i := 0; i < acquireCount; i++ {
			for _, buffer := range buffers {
				staleCount += int(C.count_stale_acquire(unsafe.Pointer(&buffer[0]), bufferBytes))
			}
			// Stands for the transfers. A busy machine then schedules the runtime's threads too.
			time.Sleep(time.Millisecond)
		}
		debug.FreeOSMemory()
	}
	fmt.Println(staleCount, C.get_hit_count(), roundCount*bufferCount*acquireCount)
}
