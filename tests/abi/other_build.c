/*
 * For LD_PRELOAD: makes the running Open MPI look like a site's own build. It has a version string
 * without a number, and the class that TEST_LARGER_CLASS names has the size of a debug build.
 */
#include "openmpi/abi/object.h"

#include <dlfcn.h>

/* A debug build adds a magic number, a file name and a line number to every object. */
static constexpr size_t DEBUG_FIELDS_SIZE = 24;

const char opal_version_string[] = "Example Computing Centre";

[[gnu::constructor]] static void enlarge_class(void)
{
    const char *name = getenv("TEST_LARGER_CLASS");
    opal_class_t *class = name ? dlsym(RTLD_DEFAULT, name) : nullptr;

    if (class)
        class->cls_sizeof += DEBUG_FIELDS_SIZE;
}
