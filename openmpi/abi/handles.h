/* The objects behind MPI's handles, as far as the one-sided component uses them. */
#ifndef OPENMPI_ABI_HANDLES_H
#define OPENMPI_ABI_HANDLES_H

#include "openmpi/abi/convertor.h"
#include "openmpi/abi/osc.h"
#include "openmpi/abi/process.h"

constexpr int OMPI_SUCCESS = 0;
constexpr int OMPI_ERR_NOT_SUPPORTED = -8;
constexpr int OMPI_ERR_NOT_AVAILABLE = -16;

typedef struct opal_infosubscriber_t {
    opal_object_t s_base;
    opal_hash_table_t s_subscriber_table;
    opal_info_t *s_info;
} opal_infosubscriber_t;

#if OPAL_MAJOR_VERSION >= 5

typedef struct opal_cstring_t {
    opal_object_t super;
    char reserved[9];
    const char string[];
} opal_cstring_t;

typedef const char *opal_key_interest_callback_t(opal_infosubscriber_t *, const char *key,
                                                 const char *value);

extern opal_class_t opal_cstring_t_class;
extern int32_t ompi_instance_count;

/* The caller releases *value. */
int opal_info_get(opal_info_t *info, const char *key, opal_cstring_t **value, int *is_set);
int opal_infosubscribe_subscribe(opal_infosubscriber_t *subscriber, const char *key,
                                 const char *default_value, opal_key_interest_callback_t *callback);
bool opal_str_to_bool(const char *text);

#else

typedef char *opal_key_interest_callback_t(opal_infosubscriber_t *, char *key, char *value);

constexpr int32_t OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT = 4;
extern volatile int32_t ompi_mpi_state;

int opal_info_get(opal_info_t *info, const char *key, int max_length, char *value, int *is_set);
int opal_infosubscribe_subscribe(opal_infosubscriber_t *subscriber, char *key, char *default_value,
                                 opal_key_interest_callback_t *callback);
bool opal_str_to_bool(char *text);

#endif

typedef struct ompi_proc_t {
    opal_proc_t super;
    char remainder;
} ompi_proc_t;

/* Without this bit of grp_flags, a group is stored as a selection from its parent group. */
constexpr uint32_t OMPI_GROUP_DENSE = 1 << 2;

typedef struct ompi_group_t {
    opal_object_t super;
    int grp_proc_count;
    int grp_my_rank;
    int reserved_index;
    ompi_proc_t **grp_proc_pointers; /* see pc_mca_get_member_name() */
    uint32_t grp_flags;
    MPI_Group grp_parent_group_ptr;
    void *reserved[OPAL_MAJOR_VERSION >= 5 ? 3 : 2];
} ompi_group_t;

constexpr uint16_t OMPI_WIN_NO_LOCKS = 1 << 2;

typedef struct ompi_win_t {
    opal_infosubscriber_t super;
    opal_mutex_t w_lock;
    char w_name[MPI_MAX_OBJECT_NAME];
    MPI_Group w_group;
    uint16_t w_flags;
    void *reserved_attributes[2];
    MPI_Errhandler error_handler;
    int reserved_handler_type;
    ompi_osc_base_module_t *w_osc_module;
    int32_t reserved;
} ompi_win_t;

typedef unsigned ompi_request_type_t;
constexpr ompi_request_type_t OMPI_REQUEST_WIN = 3;

typedef struct ompi_request_t {
    opal_free_list_item_t super;
    ompi_request_type_t req_type;
    MPI_Status req_status;
    void *reserved_state[2];
    int req_f_to_c_index;
    void *reserved_start;
    int (*req_free)(MPI_Request *);
    void *reserved_callbacks[3];
    union {
        MPI_Win win;
    } req_mpi_object;
} ompi_request_t;

typedef struct ompi_datatype_t {
    opal_datatype_t super;
    char remainder;
} ompi_datatype_t;

typedef struct ompi_predefined_datatype_t {
    ompi_datatype_t dt;
    char reserved[512 - sizeof(ompi_datatype_t)];
} ompi_predefined_datatype_t;

typedef unsigned ompi_attribute_type_t;
constexpr ompi_attribute_type_t TYPE_ATTR = 2;

extern opal_class_t opal_infosubscriber_t_class, ompi_group_t_class, ompi_win_t_class,
    ompi_request_t_class;

int ompi_grequest_start(MPI_Grequest_query_function *, MPI_Grequest_free_function *,
                        MPI_Grequest_cancel_function *, void *context, MPI_Request *request);
int ompi_grequest_complete(MPI_Request request);
int ompi_attr_free_keyval(ompi_attribute_type_t type, int *key, bool is_predefined);

/* Returns nullptr if `datatype` is built from more than one predefined type. */
MPI_Datatype ompi_datatype_get_single_predefined_type_from_args(MPI_Datatype datatype);

static inline int ompi_group_size(MPI_Group group)
{
    return group->grp_proc_count;
}

static inline int ompi_group_rank(MPI_Group group)
{
    return group->grp_my_rank;
}

static inline bool ompi_win_peer_invalid(MPI_Win win, int rank)
{
    return (unsigned)rank >= (unsigned)ompi_group_size(win->w_group);
}

static inline int ompi_request_free(MPI_Request *request)
{
    return (*request)->req_free(request);
}

static inline void ompi_datatype_type_extent(MPI_Datatype datatype, ptrdiff_t *extent)
{
    *extent = datatype->super.ub - datatype->super.lb;
}

/*
 * Until Open MPI allocates an ompi_proc_t for a member of a group, the member's pointer holds its
 * name: bit 0 is set, bits 1 to 15 are bits 0 to 14 of the jobid, bits 16 to 31 are those of the
 * jobid, and the upper half is the vpid.
 */
static inline opal_process_name_t ompi_proc_sentinel_to_name(uintptr_t bits)
{
    return (opal_process_name_t){.jobid = (bits & 0xffff0000) | (bits & 0xffff) >> 1,
                                 .vpid = bits >> 32};
}

static inline opal_process_name_t pc_mca_get_member_name(MPI_Group group, int rank)
{
    for (; !(group->grp_flags & OMPI_GROUP_DENSE); group = group->grp_parent_group_ptr)
        (void)PMPI_Group_translate_ranks(group, 1, &(int){rank}, group->grp_parent_group_ptr,
                                         &rank);

    /* Another thread may replace the name. Pairs with the compare-and-swap in Open MPI. */
    const ompi_proc_t *proc = __atomic_load_n(&group->grp_proc_pointers[rank], __ATOMIC_ACQUIRE);

    return (uintptr_t)proc & 1 ? ompi_proc_sentinel_to_name((uintptr_t)proc)
                               : proc->super.proc_name;
}

#endif
