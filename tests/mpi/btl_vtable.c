/*
 * Calls the BTL component's functions directly, as ob1 does, to cover behaviour that an
 * MPI program cannot observe. Runs as one rank over tcp, which communicates with itself.
 */
#include "openmpi/ompi_compat.h"
#include "tests/mpi/harness.h"

#include <stdlib.h>
#include <string.h>

typedef mca_btl_base_registration_handle_t handle_t;

enum operation : uint8_t { PUT, GET, OPERATION_COUNT };

static mca_btl_base_module_t *btl;
static struct mca_btl_base_endpoint_t *endpoint;
static int error_count, completion_count, last_status;

static void on_error(mca_btl_base_module_t *, int32_t flags, opal_proc_t *, char *)
{
    EXPECT(flags == MCA_BTL_ERROR_FLAGS_FATAL);
    error_count++;
}

static void on_completion(mca_btl_base_module_t *, struct mca_btl_base_endpoint_t *, void *,
                          handle_t *, void *, void *, int status)
{
    completion_count++;
    last_status = status;
}

/* Finds the module, connects it to this process, and replaces ob1's error callback, which aborts.
 */
static void set_up(void)
{
    mca_btl_base_selected_module_t *selected;
    opal_proc_t *proc = opal_proc_local_get();

    OPAL_LIST_FOREACH(selected, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        if (strcmp(selected->btl_component->btl_version.mca_component_name, "pincache") == 0)
            btl = selected->btl_module;
    }
    EXPECT(btl && btl->btl_add_procs(btl, 1, &proc, &endpoint, nullptr) == OPAL_SUCCESS &&
           endpoint);
    btl->btl_register_error(btl, on_error);
    error_count = completion_count = 0;
}

/* Each operation, if it is allowed, changes either *local or the word at `address`. */
static int start_operation(enum operation operation, uint64_t *local, uintptr_t address,
                           handle_t *handle)
{
    return (operation == PUT ? btl->btl_put : btl->btl_get)(
        btl, endpoint, local, address, nullptr, handle, sizeof(*local), 0, MCA_BTL_NO_ORDER,
        on_completion, nullptr, nullptr);
}

/* Makes progress until a callback has raised *count to `expected_count`. */
static void wait_for_count(const int *count, int expected_count)
{
    double deadline = MPI_Wtime() + 30;

    while (*count < expected_count && MPI_Wtime() < deadline)
        btl->btl_component->btl_progress();
    EXPECT(*count == expected_count);
}

/* A registration allows exactly the operations of its right. A rejected one is a fatal error. */
static void test_access_rights(void)
{
    static constexpr uint32_t rights[] = {
        0, MCA_BTL_REG_FLAG_LOCAL_WRITE, MCA_BTL_REG_FLAG_REMOTE_READ,
        MCA_BTL_REG_FLAG_REMOTE_WRITE, MCA_BTL_REG_FLAG_REMOTE_ATOMIC};
    static constexpr uint32_t required_rights[] = {[PUT] = MCA_BTL_REG_FLAG_REMOTE_WRITE,
                                                   [GET] = MCA_BTL_REG_FLAG_REMOTE_READ};

    set_up();
    for (size_t i = 0; i < countof(rights); i++) {
        for (enum operation operation = 0; operation < OPERATION_COUNT; operation++) {
            bool is_allowed = rights[i] == required_rights[operation];
            uint64_t local = 7, target = 0;
            handle_t *handle =
                btl->btl_register_mem(btl, endpoint, &target, sizeof(target), rights[i]);

            EXPECT(handle);
            error_count = completion_count = 0;
            EXPECT(start_operation(operation, &local, (uintptr_t)&target, handle) == OPAL_SUCCESS);
            wait_for_count(&completion_count, 1);
            btl->btl_deregister_mem(btl, handle);
            if ((local != 7 || target != 0) != is_allowed)
                abort_test("operation %d with rights %#x was %s", operation, rights[i],
                           is_allowed ? "rejected" : "allowed");
            EXPECT(completion_count == 1 && (last_status == OPAL_SUCCESS) == is_allowed);
            EXPECT(error_count == !is_allowed);
        }
    }
}

/* A range that wraps around can never be registered. */
static handle_t *register_invalid_range(uint32_t rights)
{
    return btl->btl_register_mem(btl, endpoint, &error_count, SIZE_MAX, rights);
}

static void test_registration_failure(void)
{
    set_up();
    EXPECT(!register_invalid_range(MCA_BTL_REG_FLAG_REMOTE_READ));

    /* The local buffer of a transfer gets a placeholder handle, and is copied. */
    handle_t *local_handle = register_invalid_range(MCA_BTL_REG_FLAG_LOCAL_WRITE);
    uint64_t local = 7, target = 0;
    handle_t *handle = btl->btl_register_mem(btl, endpoint, &target, sizeof(target),
                                             MCA_BTL_REG_FLAG_REMOTE_WRITE);

    EXPECT(local_handle);
    EXPECT(btl->btl_put(btl, endpoint, &local, (uintptr_t)&target, local_handle, handle,
                        sizeof(local), 0, MCA_BTL_NO_ORDER, on_completion, nullptr,
                        nullptr) == OPAL_SUCCESS);
    wait_for_count(&completion_count, 1);
    btl->btl_deregister_mem(btl, local_handle);
    btl->btl_deregister_mem(btl, handle);
    EXPECT(target == 7 && error_count == 0);

    /* ob1 would retry the registration of a put's target forever. */
    EXPECT(!register_invalid_range(MCA_BTL_REG_FLAG_REMOTE_WRITE));
    EXPECT(error_count == 1);
}

/* Open MPI selects osc/rdma, which has known faults, for a BTL with any of these. */
static void test_no_features_for_osc_rdma(void)
{
    set_up();
    EXPECT(!(btl->btl_flags & (MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS)));
    EXPECT(!btl->btl_atomic_flags && !btl->btl_atomic_fop);

    /* The offset of btl_flush depends on CUDA support. Open MPI clears this flag if it is null. */
    mca_btl_base_module_t copy = *btl;

    copy.btl_flags |= MCA_BTL_FLAGS_RDMA_FLUSH;
    EXPECT(mca_btl_base_param_verify(&copy) == OPAL_SUCCESS &&
           !(copy.btl_flags & MCA_BTL_FLAGS_RDMA_FLUSH));
}

/* Sends a message with `tag`, and makes progress until the error callback has run once more. */
static void send_invalid_tag(mca_btl_base_tag_t tag)
{
    mca_btl_base_descriptor_t *descriptor =
        btl->btl_alloc(btl, endpoint, MCA_BTL_NO_ORDER, 0, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    int expected_count = error_count + 1;

    EXPECT(descriptor && btl->btl_send(btl, endpoint, descriptor, tag) >= 0);
    wait_for_count(&error_count, expected_count);
}

static void test_invalid_tag(void)
{
    set_up();
    send_invalid_tag(MCA_BTL_TAG_USR); /* it has no handler */
    send_invalid_tag(MCA_BTL_TAG_MAX); /* it is beyond the table of handlers */
}

/* Until ob1 has registered its error callback, an error must abort the job. */
static void test_error_without_callback(void)
{
    set_up();
    btl->btl_register_error(btl, nullptr);
    (void)register_invalid_range(MCA_BTL_REG_FLAG_REMOTE_WRITE);
}

/* Needs two ranks. The BTL fails to start on rank 1, which must still publish a modex entry. */
static void test_unavailable_peer(void)
{
    if (rank != 0)
        return;
    set_up();

    opal_process_name_t name = {.jobid = OPAL_PROC_MY_NAME.jobid, .vpid = 1};
    opal_proc_t *proc = opal_proc_for_name(name);
    uint8_t *modex;
    size_t size;
    int ret = pc_mca_read_component_modex(&btl->btl_component->btl_version, name, &modex, &size);

    /* The entry ends with the cause, so it has no addresses. */
    EXPECT(ret == OPAL_SUCCESS && size > 2 && size == strlen((char *)modex + 1) + 2);
    free(modex);
    EXPECT(btl->btl_add_procs(btl, 1, &proc, &endpoint, nullptr) == OPAL_SUCCESS && !endpoint);
}

const struct test_case test_cases[] = {
    TEST_CASE(access_rights),
    TEST_CASE(registration_failure),
    TEST_CASE(no_features_for_osc_rdma),
    TEST_CASE(invalid_tag),
    EXPLICIT_TEST_CASE(error_without_callback),
    EXPLICIT_TEST_CASE(unavailable_peer),
    {},
};
