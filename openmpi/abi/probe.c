/*
 * Each probe lets Open MPI fill a struct with known values, and reads them back through our
 * declaration. The order of the probes prevents a crash: a struct is passed to Open MPI only after
 * its size has matched, and a pointer in it is followed only after it has been compared with a
 * known address or found to be readable.
 */
#include "openmpi/abi/probe.h"

#include "openmpi/abi/btl.h"
#include "openmpi/abi/variable.h"

#include <pincache/error.h>

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdcountof.h>
#include <string.h>
#include <unistd.h>

int pc_mca_check_size(const char *name, size_t size, size_t expected_size)
{
    return size == expected_size ? 0
                                 : pincache_fail(-EPROTO, "%s has %zu bytes instead of %zu", name,
                                                 size, expected_size);
}

int pc_mca_check_fields(const char *name, bool is_matching)
{
    return is_matching ? 0 : pincache_fail(-EPROTO, "the fields or flags of %s differ", name);
}

void pc_mca_construct_poisoned(void *object, opal_class_t *class)
{
    memset(object, 0xff, class->cls_sizeof);
    pc_mca_construct_object(object, class);
}

/* The kernel reads `address` as a path, and reports an invalid address without a signal. */
bool pc_mca_is_readable(const void *address)
{
    return address && (access(address, F_OK) == 0 || errno != EFAULT);
}

static bool is_static_data(const void *address)
{
    return dladdr(address, &(Dl_info){}) != 0;
}

/* A global struct has no class, but the dynamic symbol table has its size. */
static int check_symbol_size(const char *name, const void *address, size_t expected_size)
{
    const ElfW(Sym) *symbol = nullptr;

    if (!dladdr1(address, &(Dl_info){}, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
        return pincache_fail(-EPROTO, "%s is not in the dynamic symbol table", name);
    return pc_mca_check_size(name, symbol->st_size, expected_size);
}

#define CHECK_SYMBOL_SIZE(symbol) check_symbol_size(#symbol, &(symbol), sizeof(symbol))

static int probe_sizes(void)
{
    size_t registration_size = pc_mca_get_registration_size();

    /* Only a CUDA-aware 4.1 has the larger registration of 5.0. */
    if (OPAL_MAJOR_VERSION < 5 && registration_size != sizeof(mca_rcache_base_registration_t))
        registration_size += sizeof(uint64_t);

    bool is_different =
        PC_MCA_CHECK_CLASS_SIZE(opal_object_t) || PC_MCA_CHECK_CLASS_SIZE(opal_list_item_t) ||
        PC_MCA_CHECK_CLASS_SIZE(opal_list_t) || PC_MCA_CHECK_CLASS_SIZE(opal_free_list_item_t) ||
        PC_MCA_CHECK_CLASS_SIZE(opal_mutex_t) || PC_MCA_CHECK_CLASS_SIZE(opal_hash_table_t) ||
        PC_MCA_CHECK_CLASS_SIZE(mca_base_component_list_item_t) ||
        PC_MCA_CHECK_CLASS_SIZE(mca_base_var_t) || PC_MCA_CHECK_CLASS_SIZE(mca_base_pvar_t) ||
        PC_MCA_CHECK_CLASS_SIZE(mca_btl_base_descriptor_t) ||
        PC_MCA_CHECK_CLASS_SIZE(opal_proc_t) || PC_MCA_CHECK_CLASS_SIZE(opal_pointer_array_t) ||
#if OPAL_MAJOR_VERSION < 5
        PC_MCA_CHECK_CLASS_SIZE(opal_value_t) || CHECK_SYMBOL_SIZE(opal_pmix) ||
#endif
        CHECK_SYMBOL_SIZE(opal_process_info) || CHECK_SYMBOL_SIZE(opal_btl_base_framework) ||
        CHECK_SYMBOL_SIZE(mca_btl_base_active_message_trigger) ||
        (registration_size != sizeof(mca_rcache_base_registration_t) &&
         pc_mca_check_size("mca_rcache_base_registration_t", pc_mca_get_registration_size(),
                           sizeof(mca_rcache_base_registration_t)));

    return is_different ? -EPROTO : 0;
}

/* A site can replace opal_version_string, but not the version in a built-in component. */
static int probe_framework(void)
{
    const mca_base_framework_t *framework = &opal_installdirs_base_framework;
    const mca_base_component_t *const *components = framework->framework_static_components;
    const opal_list_t *list = &framework->framework_components;

    if (pc_mca_check_fields("mca_base_framework_t",
                            list->super.obj_class == &opal_list_t_class &&
                                (list->opal_list_sentinel.opal_list_next ==
                                 &list->opal_list_sentinel) == (list->opal_list_length == 0) &&
                                is_static_data(components) && is_static_data(components[0])) < 0)
        return -EPROTO;

    const mca_base_component_t *component = components[0];

    if (pc_mca_check_fields("mca_base_component_t",
                            component->mca_major_version == 2 &&
                                component->mca_minor_version == 1 &&
                                strcmp(component->mca_type_name, "installdirs") == 0) < 0)
        return -EPROTO;
    if (component->mca_project_major_version != OPAL_MAJOR_VERSION ||
        component->mca_project_minor_version != OPAL_MINOR_VERSION)
        return pincache_fail(-EPROTO, "its own components have version %d.%d",
                             component->mca_project_major_version,
                             component->mca_project_minor_version);
    return 0;
}

/* Open MPI registers this parameter before it loads any component. */
static int probe_variable(void)
{
    static const char name[] = "mca_base_component_path";
    const mca_base_var_t *variable;
    const mca_base_var_storage_t *storage = nullptr;
    mca_base_var_source_t source;
    int index;

    return pc_mca_check_fields(
        "mca_base_var_t",
        mca_base_var_find_by_name(name, &index) == OPAL_SUCCESS &&
            mca_base_var_get(index, &variable) == OPAL_SUCCESS &&
            mca_base_var_get_value(index, (void *)&storage, &source, nullptr) == OPAL_SUCCESS &&
            variable->mbv_index == index && variable->mbv_storage == storage &&
            variable->mbv_source == source && pc_mca_is_readable(variable->mbv_full_name) &&
            strcmp(variable->mbv_full_name, name) == 0);
}

static int probe_performance_variable(void)
{
    mca_base_pvar_t variable;

    pc_mca_construct_poisoned(&variable, &mca_base_pvar_t_class);

    bool is_matching =
        !variable.ctx && variable.bound_handles.super.obj_class == &opal_list_t_class;

    OBJ_DESTRUCT(&variable);
    return pc_mca_check_fields("mca_base_pvar_t", is_matching);
}

/* The constructor sets the name to invalid values, and the architecture to that of this host. */
static int probe_process(void)
{
    opal_proc_t proc;

    pc_mca_construct_poisoned(&proc, &opal_proc_t_class);

    bool is_matching = proc.proc_arch == opal_local_arch && proc.proc_flags == 0 &&
                       proc.proc_name.jobid == UINT32_MAX && proc.proc_name.vpid == UINT32_MAX;

    OBJ_DESTRUCT(&proc);
    if (pc_mca_check_fields("opal_proc_t", is_matching) < 0)
        return -EPROTO;
    return pc_mca_check_fields("opal_process_info", pc_mca_is_readable(opal_process_info.nodename));
}

static int probe_registration(void)
{
    mca_rcache_base_registration_t registration;

    pc_mca_construct_poisoned(&registration, &mca_rcache_base_registration_t_class);

    bool is_matching = !registration.rcache && !registration.base && !registration.bound &&
                       registration.ref_count == 0 && registration.flags == 0;

    OBJ_DESTRUCT(&registration);
    return pc_mca_check_fields("mca_rcache_base_registration_t", is_matching);
}

static int probe_descriptor(void)
{
    mca_btl_base_descriptor_t descriptor;

    pc_mca_construct_poisoned(&descriptor, &mca_btl_base_descriptor_t_class);

    bool is_matching = !descriptor.des_segments && descriptor.des_segment_count == 0 &&
                       !descriptor.des_cbfunc && descriptor.des_flags == 0;

    OBJ_DESTRUCT(&descriptor);
    return pc_mca_check_fields("mca_btl_base_descriptor_t", is_matching);
}

/*
 * Open MPI clears the flag of each missing function, removes a limit of 0, and raises the pipeline
 * threshold. It calls no function, so any non-null pointer serves as btl_put.
 */
static int probe_btl_module(void)
{
    /* The second element keeps Open MPI's accesses in bounds if its struct is larger. */
    mca_btl_base_module_t modules[2] = {{.btl_eager_limit = 100,
                                         .btl_rdma_pipeline_send_length = 20,
                                         .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_RDMA |
                                                      MCA_BTL_FLAGS_RDMA_FLUSH |
                                                      MCA_BTL_FLAGS_ATOMIC_OPS,
                                         .btl_put = (mca_btl_base_module_put_fn_t)(uintptr_t)1}};
    const mca_btl_base_module_t *module = &modules[0];

    return pc_mca_check_fields("mca_btl_base_module_t",
                               mca_btl_base_param_verify(modules) == OPAL_SUCCESS &&
                                   module->btl_flags == (MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_PUT) &&
                                   module->btl_min_rdma_pipeline_size == 120 &&
                                   module->btl_get_limit == SIZE_MAX &&
                                   module->btl_put_limit == SIZE_MAX);
}

/* A datatype of two 32-bit integers, the first at FIRST_OFFSET, and `count` elements of it. */
struct convertor_case {
    ptrdiff_t stride, extent;
    size_t count;
    bool needs_packing;
};

static constexpr ptrdiff_t FIRST_OFFSET = 12;
static constexpr ptrdiff_t LOWER_BOUND = 4;

/*
 * Given a null iov_base, Open MPI returns the address of contiguous data without copying it. That
 * must be the address that we compute, at the start and after 4 bytes.
 */
static bool has_matching_position(opal_convertor_t *convertor, const char *buffer)
{
    for (ptrdiff_t position = 0; position <= 4; position += 4) {
        struct iovec block = {.iov_len = 4};
        void *address;

        opal_convertor_get_current_pointer(convertor, &address);
        if (address != buffer + FIRST_OFFSET + position ||
            opal_convertor_pack(convertor, &block, &(uint32_t){1}, &(size_t){4}) < 0 ||
            block.iov_base != address)
            return false;
    }
    return true;
}

static bool has_matching_convertor(opal_convertor_t *convertor, opal_datatype_t *datatype,
                                   const struct convertor_case *test)
{
    static const char buffer[64];

    /* Open MPI's support for devices is not ready yet, and 4.1 would turn it off for good. */
    if (!(convertor->flags & CONVERTOR_HOMOGENEOUS) ||
        (convertor->flags & (PC_MCA_CONVERTOR_SKIP_DEVICE_QUERY | PC_MCA_CONVERTOR_DEVICE)))
        return false;
    convertor->flags |= PC_MCA_CONVERTOR_SKIP_DEVICE_QUERY;

    return opal_datatype_add(datatype, &opal_datatype_int4, 2, FIRST_OFFSET, test->stride) == 0 &&
           opal_datatype_resize(datatype, test->extent == 8 ? FIRST_OFFSET : LOWER_BOUND,
                                test->extent) == OPAL_SUCCESS &&
           opal_datatype_commit(datatype) == OPAL_SUCCESS && datatype->size == 8 &&
           datatype->ub - datatype->lb == test->extent &&
           opal_convertor_prepare_for_send(convertor, datatype, test->count, buffer) == 0 &&
           convertor->pDesc == datatype && convertor->count == test->count &&
           pc_mca_needs_packing(convertor) == test->needs_packing &&
           (test->needs_packing || has_matching_position(convertor, buffer));
}

static int probe_convertor(void)
{
    static const struct convertor_case tests[] = {
        {.stride = 4, .extent = 8, .count = 2, .needs_packing = false},
        {.stride = 4, .extent = 24, .count = 1, .needs_packing = false},
        {.stride = 4, .extent = 24, .count = 2, .needs_packing = true},
        {.stride = 8, .extent = 24, .count = 1, .needs_packing = true},
    };
    int ret = 0;

    for (size_t i = 0; i < countof(tests) && ret == 0; i++) {
        opal_datatype_t *datatype = opal_datatype_create(2);
        opal_convertor_t *convertor = opal_convertor_create((int32_t)opal_local_arch, 0);

        if (datatype && convertor)
            ret = pc_mca_check_fields("opal_convertor_t or opal_datatype_t",
                                      has_matching_convertor(convertor, datatype, &tests[i]));
        else
            ret = pincache_fail(-EPROTO, "there is no memory to test opal_convertor_t");
        if (convertor)
            OBJ_RELEASE(convertor);
        if (datatype)
            OBJ_RELEASE(datatype);
    }
    return ret;
}

/* A string that does not start with "NUMBER." is a site's own text; see probe_framework(). */
static bool has_other_version_string(void)
{
    char *end;
    long major = strtol(opal_version_string, &end, 10);

    return end != opal_version_string && *end == '.' &&
           (major != OPAL_MAJOR_VERSION || strtol(end + 1, nullptr, 10) != OPAL_MINOR_VERSION);
}

void pc_mca_warn_other_layout(const mca_base_component_t *component)
{
    pincache_warn("mca_%s_pincache is disabled, because Open MPI %s differs from the "
                  "standard build of %d.%d: %s. Use an Open MPI that was configured "
                  "without --enable-debug, and whose structs are not patched",
                  component->mca_type_name, opal_version_string, OPAL_MAJOR_VERSION,
                  OPAL_MINOR_VERSION, pincache_last_error());
}

bool pc_mca_check_openmpi(const mca_base_component_t *component, pc_mca_probe *extra_probe)
{
    if (has_other_version_string()) {
        pincache_warn("mca_%s_pincache was built for Open MPI %d.%d, so Open MPI %s cannot use it. "
                      "Rebuild pincache with this Open MPI",
                      component->mca_type_name, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION,
                      opal_version_string);
        return false;
    }

    pc_mca_probe *const probes[] = {
        probe_sizes,     probe_framework,    probe_variable,   probe_performance_variable,
        probe_process,   probe_registration, probe_descriptor, probe_btl_module,
        probe_convertor, extra_probe};

    for (size_t i = 0; i < countof(probes) && probes[i]; i++) {
        if (probes[i]() < 0) {
            pc_mca_warn_other_layout(component);
            return false;
        }
    }
    return true;
}
