/*
 * run_probes MODULE...: an MPI program that runs the probes in each shared object MODULE, which
 * probes.sh builds from altered declarations. It prints "MODULE: accepted" or "MODULE: declined:
 * REASON".
 */
#include "openmpi/abi/probe.h"

#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    const mca_base_component_t component = {.mca_type_name = "test"};
    MPI_Group group;

    MPI_Init(&argc, &argv);
    MPI_Comm_group(MPI_COMM_WORLD, &group);
    for (int i = 1; i < argc; i++) {
        void *module = dlopen(argv[i], RTLD_NOW);

        if (!module) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }

        typeof(pc_mca_check_openmpi) *check_openmpi = dlsym(module, "pc_mca_check_openmpi");
        typeof(pc_mca_check_group) *check_group = dlsym(module, "pc_mca_check_group");
        bool is_accepted = check_openmpi(&component, dlsym(module, "pc_mca_probe_handles")) &&
                           check_group(&component, group);
        const char *(*get_error)(void) = dlsym(module, "pincache_last_error");

        printf("%s: %s%s\n", argv[i],
               is_accepted ? "accepted" : "declined: ", is_accepted ? "" : get_error());
    }
    MPI_Group_free(&group);
    return MPI_Finalize();
}
