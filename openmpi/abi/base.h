/*
 * This directory declares the parts of Open MPI's internal binary interface that pincache uses,
 * under Open MPI's own names, because most installations have no internal headers. The public
 * mpi.h selects version 4.1 or 5.0. One build serves plain and CUDA-aware libraries.
 *
 * tests/abi/compare_headers.py compares every declaration here with the real headers, and
 * openmpi/abi/probe.c tests the loaded library. Three field names have a special meaning:
 *
 *   reserved*   covers fields that pincache does not use
 *   remainder   ends a partial declaration; only Open MPI may allocate such a struct
 *   spare       ends a struct whose size varies, and makes it as large as the largest variant
 *
 * This file has the version, the error codes and the runtime's global state.
 */
#ifndef OPENMPI_ABI_BASE_H
#define OPENMPI_ABI_BASE_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#define OPAL_MAJOR_VERSION OMPI_MAJOR_VERSION
#define OPAL_MINOR_VERSION OMPI_MINOR_VERSION
#define OPAL_RELEASE_VERSION OMPI_RELEASE_VERSION

#if !(OPAL_MAJOR_VERSION == 4 && OPAL_MINOR_VERSION == 1) &&                                       \
    !(OPAL_MAJOR_VERSION == 5 && OPAL_MINOR_VERSION == 0)
#error "mpi.h must be that of Open MPI 4.1 or 5.0"
#endif
static_assert(sizeof(void *) == 8, "the layouts are declared for 64-bit processors");

#define OPAL_LIKELY(condition) __builtin_expect(!!(condition), true)
#define OPAL_UNLIKELY(condition) __builtin_expect(!!(condition), false)

constexpr int OPAL_SUCCESS = 0;
constexpr int OPAL_ERROR = -1;
constexpr int OPAL_ERR_OUT_OF_RESOURCE = -2;
constexpr int OPAL_ERR_BAD_PARAM = -5;
constexpr int OPAL_ERR_NOT_SUPPORTED = -8;
constexpr int OPAL_ERR_UNREACH = -12;
constexpr int OPAL_ERR_NOT_FOUND = -13;
constexpr int OPAL_ERR_NOT_AVAILABLE = -16;

extern const char opal_version_string[];
extern bool opal_uses_threads;
extern int opal_leave_pinned;
extern bool opal_leave_pinned_pipeline;

int opal_init(int *argument_count, char ***arguments);
int opal_finalize(void);

/* Replaces names such as ${sysconfdir} in `path`. The caller frees the result. */
char *opal_install_dirs_expand(const char *path);

#if OPAL_MAJOR_VERSION >= 5
int opal_progress(void);
#else
void opal_progress(void);
#endif
int opal_progress_register(int (*callback)(void));
int opal_progress_unregister(int (*callback)(void));

#if OPAL_MAJOR_VERSION >= 5
bool opal_output_check_verbosity(int level, int stream);
[[gnu::format(printf, 2, 3)]] void opal_output(int stream, const char *format, ...);
#define opal_output_verbose(level, stream, ...)                                                    \
    (opal_output_check_verbosity(level, stream) ? opal_output(stream, __VA_ARGS__) : (void)0)
#else
[[gnu::format(printf, 3, 4)]] void opal_output_verbose(int level, int stream, const char *format,
                                                       ...);
#endif

#endif
