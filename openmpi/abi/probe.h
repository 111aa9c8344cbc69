/*
 * Tests whether the loaded Open MPI has the layouts that this directory declares. Open MPI's loader
 * compares nothing, and a debug build, a vendor's patch or another version can change any struct.
 */
#ifndef OPENMPI_ABI_PROBE_H
#define OPENMPI_ABI_PROBE_H

#include "openmpi/abi/component.h"

/* A probe returns 0, or -EPROTO after it has described the difference with pincache_fail(). */
typedef int pc_mca_probe(void);

/*
 * Warns and returns false if the version or a layout of libopen-pal differs, or if `extra_probe`,
 * which may be nullptr, fails. `component` must then use nothing else of Open MPI.
 */
[[nodiscard]] bool pc_mca_check_openmpi(const mca_base_component_t *component,
                                        pc_mca_probe *extra_probe);

/* Tests the objects of libmpi. Only the one-sided component links this and the next function. */
[[nodiscard]] int pc_mca_probe_handles(void);

/*
 * As pc_mca_check_openmpi(), for the layout of a group, of which none exists when a component is
 * loaded. `group` must contain this process.
 */
[[nodiscard]] bool pc_mca_check_group(const mca_base_component_t *component, MPI_Group group);

/* The following are for the probes themselves. */

[[nodiscard]] int pc_mca_check_size(const char *name, size_t size, size_t expected_size);
#define PC_MCA_CHECK_CLASS_SIZE(type)                                                              \
    pc_mca_check_size(#type, type##_class.cls_sizeof, sizeof(type))

/* Fails unless `is_matching`. `name` is the struct whose fields the caller has tested. */
[[nodiscard]] int pc_mca_check_fields(const char *name, bool is_matching);

/* Prints the warning for a probe that has just failed. */
void pc_mca_warn_other_layout(const mca_base_component_t *component);

/* Returns whether the memory from `address` to the next zero byte can be read. */
bool pc_mca_is_readable(const void *address);

/* Sets all bits of `object` before it constructs it, so a field that is zero was initialized. */
void pc_mca_construct_poisoned(void *object, opal_class_t *class);

#endif
