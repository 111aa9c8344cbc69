/* The kernel's view of the address space. No function here calls the allocator. */
#ifndef MONITOR_PROC_MAPS_H
#define MONITOR_PROC_MAPS_H

#include "util/process.h"
#include "util/range.h"

enum pc_mapping_kind : uint8_t {
    PC_MAPPING_ANONYMOUS,
    PC_MAPPING_STACK,   /* the main thread's, which grows without a system call */
    PC_MAPPING_HUGETLB, /* private and anonymous */
    PC_MAPPING_FILE,    /* private */
    PC_MAPPING_SHARED,
    PC_MAPPING_DEVICE /* also a PROT_NONE reservation, and any special mapping of the kernel's */
};

struct pc_mapping {
    struct pc_range range;
    uint64_t device, inode; /* of its file; 0 if it has none */
    uintptr_t origin;       /* the address at which offset 0 of its file would be; 0 with no file */
    enum pc_mapping_kind kind;
    bool is_writable;
    bool is_system_v;
};

/* Returns whether both would have the same page of the same file at each address. */
static inline bool pc_mappings_have_same_object(const struct pc_mapping *first,
                                                const struct pc_mapping *second)
{
    return first->kind == second->kind && first->device == second->device &&
           first->inode == second->inode && first->origin == second->origin;
}

/* Returns 0, -ENOENT if nothing is mapped at `address`, or another errno if /proc is unusable. */
[[nodiscard]] int pc_maps_find(uintptr_t address, struct pc_mapping *out)
    PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * The same, in a time that does not grow with the number of mappings if the memory is anonymous.
 * `out->is_writable` may be true for read-only memory. If `is_accessible`, the caller knows that
 * the memory is no PROT_NONE reservation, or does not care; otherwise its page may be read.
 */
[[nodiscard]] int pc_maps_find_quickly(uintptr_t address, bool is_accessible,
                                       struct pc_mapping *out) PC_REQUIRES(PC_PROCESS_LOCK);

/* Makes pc_maps_find_quickly() equal pc_maps_find(), for a process whose mremap is emulated. */
void pc_maps_disable_probe(void);

/* Returns whether all of `range` is mapped now as `mapping` describes. */
bool pc_maps_has_same_object(struct pc_range range, const struct pc_mapping *mapping)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns whether pc_maps_find() is one ioctl. Before Linux 6.11 it parses the list of mappings. */
bool pc_maps_has_fast_query(void);

/* Returns the kind that an accessible mapping of `fd` has. */
enum pc_mapping_kind pc_maps_predict_kind(int fd, bool is_shared);

/* Visits the mappings in ascending order until `visit_mapping` returns false. */
int pc_maps_for_each(bool (*visit_mapping)(const struct pc_mapping *mapping, void *context),
                     void *context);

/* Opens and closes the descriptor for that ioctl. An inherited one describes the parent. */
void pc_maps_open(void) PC_REQUIRES(PC_PROCESS_LOCK);
void pc_maps_close(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
