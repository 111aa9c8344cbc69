#include "util/system_info.h"

#include "util/cancellation.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysinfo.h>
#include <unistd.h>

size_t pc_get_page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* Lowers *limit to the number in the file, unless the file does not exist or contains "max". */
static void apply_limit_file(const char *path, size_t *limit)
{
    FILE *file = fopen(path, "re");
    unsigned long long value = 0;
    char text[32];

    if (!file)
        return;
    if (fgets(text, sizeof(text), file))
        value = strtoull(text, nullptr, 10);
    fclose(file);
    *limit = value ? MIN(value, *limit) : *limit;
}

/*
 * Lowers *limit to that of the cgroup `group` and of each ancestor, and truncates `group`. The
 * ancestors matter because Slurm limits the job's cgroup and not the task's, and because a
 * container sees its own cgroup at the root of the mount.
 */
static void apply_cgroup_limits(const char *root, const char *mount, char *group, const char *file,
                                size_t *limit)
{
    char path[PATH_MAX];

    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(path, sizeof(path), "%s/sys/fs/cgroup%s%s/%s", root, mount, group, file);
        apply_limit_file(path, limit);
    }
}

/* `line` is "id:controllers:path" from /proc/self/cgroup. In cgroup v2, controllers is empty. */
static void apply_hierarchy_limits(const char *root, char *line, size_t *limit)
{
    strsep(&line, ":");

    const char *controllers = strsep(&line, ":");
    char *group = strsep(&line, "\n");

    if (group && !*controllers)
        apply_cgroup_limits(root, "", group, "memory.max", limit);
    else if (group && strstr(controllers, "memory"))
        apply_cgroup_limits(root, "/memory", group, "memory.limit_in_bytes", limit);
}

size_t pc_get_memory_limit(const char *root)
{
    PC_DISABLE_CANCELLATION();
    uint64_t ram_size = (uint64_t)get_phys_pages() * pc_get_page_size();
    size_t memory_limit = MIN(ram_size, SIZE_MAX);
    char text[PATH_MAX];

    snprintf(text, sizeof(text), "%s/proc/self/cgroup", root);

    FILE *groups = fopen(text, "re");

    if (!groups)
        return memory_limit;
    while (fgets(text, sizeof(text), groups))
        apply_hierarchy_limits(root, text, &memory_limit);
    fclose(groups);
    return memory_limit;
}

/* Returns the value of the first variable in `names` that is a non-negative integer, or -1. */
static long read_first_integer_variable(const char *const *names)
{
    for (; *names; names++) {
        const char *text = getenv(*names);
        char *end;

        if (!text)
            continue;

        long number = strtol(text, &end, 10);

        if (end != text && !*end && number >= 0)
            return number;
    }
    return -1;
}

/* srun lists the task count of every node: "4(x2),3" means two nodes with 4 and one with 3. */
static long get_slurm_local_rank_count(void)
{
    char *list = getenv("SLURM_STEP_TASKS_PER_NODE");
    long node_index = read_first_integer_variable((const char *const[]){"SLURM_NODEID", nullptr});

    while (list && node_index >= 0) {
        long task_count = strtol(list, &list, 10);
        long node_count = strncmp(list, "(x", 2) == 0 ? strtol(list + 2, &list, 10) : 1;

        if (node_index < node_count)
            return task_count;
        node_index -= MAX(node_count, 0);
        list = strchr(list, ',');
        if (list)
            list++;
    }
    return -1;
}

/* Here and below, Slurm's variables come last, since the other launchers run inside its steps. */
size_t pc_get_local_rank_count(void)
{
    long rank_count = read_first_integer_variable((const char *const[]){
        "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "LOCAL_WORLD_SIZE", nullptr});

    if (rank_count < 1)
        rank_count = get_slurm_local_rank_count();
    return (size_t)MAX(rank_count, 1);
}

long pc_get_local_rank(void)
{
    return read_first_integer_variable((const char *const[]){
        "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "LOCAL_RANK", "SLURM_LOCALID", nullptr});
}

long pc_get_job_rank(void)
{
    return read_first_integer_variable((const char *const[]){
        "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "RANK", "SLURM_PROCID", nullptr});
}

long pc_get_job_size(void)
{
    return read_first_integer_variable((const char *const[]){
        "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "WORLD_SIZE", "SLURM_STEP_NUM_TASKS", nullptr});
}

/* Returns the value of the first variable in `names` that is not empty, or nullptr. */
static const char *read_first_variable(const char *const *names)
{
    for (; *names; names++) {
        const char *text = getenv(*names);

        if (text && *text)
            return text;
    }
    return nullptr;
}

const char *pc_get_job_id(void)
{
    return read_first_variable((const char *const[]){"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID",
                                                     "FLUX_JOB_ID", "JOB_ID", "PMIX_NAMESPACE",
                                                     nullptr});
}

const char *pc_get_job_step(void)
{
    return read_first_variable((const char *const[]){"PMIX_NAMESPACE", "SLURM_STEP_ID", nullptr});
}

const char *pc_get_user_name(void)
{
    return read_first_variable((const char *const[]){"USER", "LOGNAME", nullptr});
}
