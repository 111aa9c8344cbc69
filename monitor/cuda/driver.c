#include "monitor/cuda/driver.h"

#include "util/atomic.h"

#include <dlfcn.h>
#include <stdcountof.h>
#include <stdlib.h>

static struct pc_cuda_driver *loaded_driver;

/* Returns whether `library` has every required call. */
static bool resolve_calls(void *library, struct pc_cuda_driver *driver)
{
    bool is_complete = true;

#define RESOLVE_CALL(name) driver->name = (typeof(name) *)dlsym(library, #name);
#define REQUIRE_CALL(name) is_complete &= driver->name != nullptr;
    PC_CUDA_REQUIRED_CALLS(RESOLVE_CALL)
    PC_CUDA_OPTIONAL_CALLS(RESOLVE_CALL)
    /* Before CUDA 11, the call had no version suffix. */
    if (!driver->cuDevicePrimaryCtxRelease_v2)
        driver->cuDevicePrimaryCtxRelease_v2 =
            (typeof(cuDevicePrimaryCtxRelease_v2) *)dlsym(library, "cuDevicePrimaryCtxRelease");
    PC_CUDA_REQUIRED_CALLS(REQUIRE_CALL)
    return is_complete;
}

const struct pc_cuda_driver *pc_cuda_find_driver(void)
{
    /* Pairs with the exchange below. */
    struct pc_cuda_driver *driver = PC_LOAD_ACQUIRE(loaded_driver);

    if (driver)
        return driver;

    /* The reference is never dropped, so the calls stay valid if the program closes the driver. */
    void *library = dlopen(PC_CUDA_LIBRARY_NAME, RTLD_LAZY | RTLD_NOLOAD);
    struct pc_cuda_driver *new_driver = library ? malloc(sizeof(*new_driver)) : nullptr;

    /* The exchange pairs with the load above, and with a concurrent exchange. */
    if (new_driver && resolve_calls(library, new_driver) &&
        __atomic_compare_exchange_n(&loaded_driver, &driver, new_driver, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE))
        return new_driver;
    free(new_driver);
    dlerror(); /* the program must not get this search's message */
    return driver;
}

bool pc_cuda_find_allocation(const struct pc_cuda_driver *driver, uintptr_t address,
                             struct pc_cuda_allocation *out)
{
    unsigned memory_type = 0;
    unsigned attributes[] = {PC_CUDA_POINTER_ATTRIBUTE_MEMORY_TYPE,
                             PC_CUDA_POINTER_ATTRIBUTE_BUFFER_ID, PC_CUDA_POINTER_ATTRIBUTE_CONTEXT,
                             PC_CUDA_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                             PC_CUDA_POINTER_ATTRIBUTE_IS_MANAGED};
    void *values[] = {&memory_type, &out->id, (void *)&out->context, &out->device,
                      &out->is_managed};

    *out = (struct pc_cuda_allocation){};
    return driver->cuPointerGetAttributes(countof(attributes), attributes, values, address) == 0 &&
           (memory_type == PC_CUDA_MEMORYTYPE_DEVICE || out->is_managed);
}

enum pc_cuda_context_entry pc_cuda_enter_context(const struct pc_cuda_driver *driver,
                                                 const struct pc_cuda_allocation *allocation)
{
    pc_cuda_context context = nullptr;
    unsigned flags;
    int is_active = false;

    driver->cuCtxGetCurrent(&context);
    if (context && (context == allocation->context || !allocation->context))
        return PC_CUDA_CONTEXT_UNCHANGED;
    if (allocation->context)
        return driver->cuCtxPushCurrent_v2(allocation->context) == 0 ? PC_CUDA_CONTEXT_PUSHED
                                                                     : PC_CUDA_CONTEXT_UNCHANGED;

    /* Retaining an inactive primary context would create it, which takes much device memory. */
    driver->cuDevicePrimaryCtxGetState(allocation->device, &flags, &is_active);
    if (!is_active || driver->cuDevicePrimaryCtxRetain(&context, allocation->device) != 0)
        return PC_CUDA_CONTEXT_UNCHANGED;
    if (driver->cuCtxPushCurrent_v2(context) == 0)
        return PC_CUDA_CONTEXT_RETAINED;
    driver->cuDevicePrimaryCtxRelease_v2(allocation->device);
    return PC_CUDA_CONTEXT_UNCHANGED;
}

void pc_cuda_leave_context(const struct pc_cuda_driver *driver,
                           const struct pc_cuda_allocation *allocation,
                           enum pc_cuda_context_entry entry)
{
    if (entry != PC_CUDA_CONTEXT_UNCHANGED)
        driver->cuCtxPopCurrent_v2(&(pc_cuda_context){});
    if (entry == PC_CUDA_CONTEXT_RETAINED)
        driver->cuDevicePrimaryCtxRelease_v2(allocation->device);
}

int pc_cuda_get_device_attribute(const struct pc_cuda_driver *driver, unsigned attribute,
                                 int device)
{
    int value = 0;

    return driver->cuDeviceGetAttribute(&value, attribute, device) == 0 ? value : 0;
}
