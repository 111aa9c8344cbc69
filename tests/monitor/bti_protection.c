/*
 * bti_protection LIBRARY: prints the protection that the arm64 patcher restores on the code of
 * LIBRARY. code_scan.sh runs it.
 */
#include "monitor/hooks/patch.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static int print_protection(struct dl_phdr_info *object, size_t, void *path)
{
    if (strcmp(object->dlpi_name, path) == 0)
        printf("%#x\n", (unsigned)pc_patch_get_code_protection(object));
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 2 || !dlopen(argv[1], RTLD_LAZY))
        return 1;
    return dl_iterate_phdr(print_protection, argv[1]);
}
