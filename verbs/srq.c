/*
 * Shared receive queues with ids, reference counts and low-water notifications. One process-wide
 * table maps each id to its queue.
 */
#include <pincache/verbs.h>

#include "util/compiler.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/*
 * Guards queue_table and the mutable members of every queue. Posting a receive never takes it. The
 * struct exists because pthread_mutex_t has no annotation for clang's lock analysis.
 */
static struct PC_LOCK_TYPE {
    pthread_mutex_t mutex;
} table_lock = {PTHREAD_MUTEX_INITIALIZER};

/* One pending pincache_srq_notify() request. */
struct notification {
    STAILQ_ENTRY(notification) link;
    void (*callback)(void *context, int status);
    void *context;
};

STAILQ_HEAD(notification_list, notification);

struct pincache_srq {
    uintptr_t id; /* also verbs->srq_context, which maps an asynchronous event to this queue */
    struct ibv_srq *verbs;
    bool is_resizable;

    struct pincache_srq_attributes attributes PC_GUARDED_BY(table_lock);
    /* The device's limit event is armed while this list is not empty. */
    struct notification_list notifications PC_GUARDED_BY(table_lock);
    size_t reference_count PC_GUARDED_BY(table_lock);
    bool is_destroying PC_GUARDED_BY(table_lock);
    bool has_failed PC_GUARDED_BY(table_lock);
    UT_hash_handle hh;
};

static pthread_cond_t reference_released = PTHREAD_COND_INITIALIZER;
static struct pincache_srq *queue_table PC_GUARDED_BY(table_lock); /* a hash table, by id */
static uintptr_t last_id;

static void lock_table() PC_ACQUIRES(table_lock) PC_NO_LOCK_ANALYSIS
{
    pthread_mutex_lock(&table_lock.mutex);
}

static void unlock_table() PC_RELEASES(table_lock) PC_NO_LOCK_ANALYSIS
{
    pthread_mutex_unlock(&table_lock.mutex);
}

/* Sets the thread's error message for the errno `error` of `action`, and returns -error. */
[[nodiscard]] static int report_device_error(struct ibv_context *context, const char *action,
                                             int error)
{
    errno = error;
    return pincache_fail(-error, "%s cannot %s a shared receive queue: %m",
                         ibv_get_device_name(context->device), action);
}

[[nodiscard]] static int validate_sizes(uint32_t size, uint32_t low_water)
{
    if (size == 0 || low_water > size)
        return pincache_fail(
            -EINVAL,
            "size (%u) of a shared receive queue must be at least 1, and at least low_water (%u)",
            size, low_water);
    return 0;
}

int pincache_srq_create(struct ibv_pd *pd, const struct pincache_srq_attributes *attributes,
                        struct pincache_srq **out)
{
    struct ibv_srq_init_attr init_attr = {
        .attr = {.max_wr = attributes->size,
                 .max_sge = attributes->max_sge ? attributes->max_sge : 1}};
    const char *device_name = ibv_get_device_name(pd->context->device);
    struct ibv_device_attr device_attr;
    struct pincache_srq *srq;
    int ret = ibv_query_device(pd->context, &device_attr);

    if (ret)
        return report_device_error(pd->context, "create", ret);
    if (device_attr.max_srq == 0)
        return pincache_fail(-EOPNOTSUPP, "%s does not support shared receive queues", device_name);
    if (init_attr.attr.max_wr > (uint32_t)device_attr.max_srq_wr ||
        init_attr.attr.max_sge > (uint32_t)device_attr.max_srq_sge)
        return pincache_fail(-EINVAL,
                             "attributes->size (%u) or attributes->max_sge (%u) exceeds the limits "
                             "of %s, which are %d and %d",
                             attributes->size, attributes->max_sge, device_name,
                             device_attr.max_srq_wr, device_attr.max_srq_sge);
    ret = validate_sizes(attributes->size, attributes->low_water);
    if (ret < 0)
        return ret;
    srq = calloc(1, sizeof(*srq));
    if (!srq)
        return report_device_error(pd->context, "create", ENOMEM);

    srq->id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
    init_attr.srq_context = (void *)srq->id;
    srq->verbs = ibv_create_srq(pd, &init_attr);
    if (!srq->verbs) {
        ret = report_device_error(pd->context, "create", errno);
        goto err_free;
    }
    srq->is_resizable = device_attr.device_cap_flags & IBV_DEVICE_SRQ_RESIZE;
    lock_table();
    srq->attributes = (struct pincache_srq_attributes){
        init_attr.attr.max_wr, init_attr.attr.max_sge, attributes->low_water};
    STAILQ_INIT(&srq->notifications);
    HASH_ADD(hh, queue_table, id, sizeof(srq->id), srq);
    bool is_added = srq->hh.tbl;
    unlock_table();
    if (!is_added) {
        ret = report_device_error(pd->context, "create", ENOMEM);
        goto err_destroy;
    }
    *out = srq;
    return 0;

err_destroy:
    ibv_destroy_srq(srq->verbs);
err_free:
    free(srq);
    return ret;
}

uint64_t pincache_srq_id(const struct pincache_srq *srq)
{
    return srq->id;
}

struct ibv_srq *pincache_srq_verbs(const struct pincache_srq *srq)
{
    return srq->verbs;
}

static struct pincache_srq *find_queue(uintptr_t id) PC_REQUIRES(table_lock)
{
    struct pincache_srq *srq;

    HASH_FIND(hh, queue_table, &id, sizeof(id), srq);
    return srq;
}

int pincache_srq_acquire(uint64_t id, struct pincache_srq **out)
{
    lock_table();
    struct pincache_srq *srq = find_queue((uintptr_t)id);
    bool is_available = srq && srq->id == id && !srq->is_destroying;
    if (is_available)
        srq->reference_count++;
    unlock_table();
    if (!is_available)
        return pincache_fail(
            -ENOENT, "id (%llu) names no shared receive queue, or one that is being destroyed",
            (unsigned long long)id);
    *out = srq;
    return 0;
}

int pincache_srq_release(struct pincache_srq *srq)
{
    lock_table();
    bool was_referenced = srq->reference_count > 0;
    if (was_referenced && --srq->reference_count == 0)
        pthread_cond_broadcast(&reference_released);
    unlock_table();
    return was_referenced
               ? 0
               : pincache_fail(-EALREADY,
                               "srq (id %zu) has no reference to release; call "
                               "pincache_srq_release() once for each pincache_srq_acquire()",
                               (size_t)srq->id);
}

int pincache_srq_query(struct pincache_srq *srq, struct pincache_srq_attributes *out)
{
    lock_table();
    *out = srq->attributes;
    unlock_table();
    return 0;
}

/* Arms IBV_EVENT_SRQ_LIMIT_REACHED at `low_water` posted receives. 0 disarms it. */
static int set_limit(struct pincache_srq *srq, uint32_t low_water) PC_REQUIRES(table_lock)
{
    int error =
        ibv_modify_srq(srq->verbs, &(struct ibv_srq_attr){.srq_limit = low_water}, IBV_SRQ_LIMIT);

    return error ? report_device_error(srq->verbs->context, "set the low-water mark of", error) : 0;
}

[[nodiscard]] static int modify_queue(struct pincache_srq *srq, uint32_t size, uint32_t low_water)
    PC_REQUIRES(table_lock)
{
    struct ibv_srq_attr attr = {.max_wr = size, .srq_limit = low_water};
    int mask = size == srq->attributes.size ? 0 : IBV_SRQ_MAX_WR;
    bool is_armed = !STAILQ_EMPTY(&srq->notifications);
    int ret = validate_sizes(size, low_water);

    if (ret < 0)
        return ret;
    if (is_armed && low_water == 0)
        return pincache_fail(-EINVAL, "low_water cannot be 0 while notifications are pending; call "
                                      "pincache_srq_cancel() first");
    if (mask && !srq->is_resizable)
        return report_device_error(srq->verbs->context, "resize", EOPNOTSUPP);
    if (is_armed)
        mask |= IBV_SRQ_LIMIT;
    if (mask && (ret = ibv_modify_srq(srq->verbs, &attr, mask)))
        return report_device_error(srq->verbs->context, "modify", ret);
    /* The device may have rounded `size` up. */
    srq->attributes.size = mask && ibv_query_srq(srq->verbs, &attr) == 0 ? attr.max_wr : size;
    srq->attributes.low_water = low_water;
    return 0;
}

int pincache_srq_modify(struct pincache_srq *srq, uint32_t size, uint32_t low_water)
{
    lock_table();
    int ret = modify_queue(srq, size == PINCACHE_SRQ_KEEP ? srq->attributes.size : size,
                           low_water == PINCACHE_SRQ_KEEP ? srq->attributes.low_water : low_water);
    unlock_table();
    return ret;
}

int pincache_srq_notify(struct pincache_srq *srq, void (*notice)(void *context, int status),
                        void *context)
{
    struct notification *notification = malloc(sizeof(*notification));
    int ret = 0;

    if (!notification)
        return pincache_fail(-ENOMEM, "cannot allocate %zu bytes for a notification",
                             sizeof(*notification));
    *notification = (struct notification){.callback = notice, .context = context};
    lock_table();
    if (srq->is_destroying)
        ret = pincache_fail(-ECANCELED, "srq (id %zu) is being destroyed", (size_t)srq->id);
    else if (srq->has_failed)
        ret = pincache_fail(
            -EIO, "srq (id %zu) has failed with IBV_EVENT_SRQ_ERR; destroy it and create another",
            (size_t)srq->id);
    else if (srq->attributes.low_water == 0)
        ret = pincache_fail(-EINVAL,
                            "low_water of srq (id %zu) is 0, so no notification can occur; set it "
                            "with pincache_srq_modify()",
                            (size_t)srq->id);
    else if (STAILQ_EMPTY(&srq->notifications))
        ret = set_limit(srq, srq->attributes.low_water);
    if (ret == 0)
        STAILQ_INSERT_TAIL(&srq->notifications, notification, link);
    unlock_table();
    if (ret != 0)
        free(notification);
    return ret;
}

/* Calls and frees each notification, and returns their number. A callback may use the queue. */
static size_t complete_notifications(struct notification_list *notifications, int status)
    PC_EXCLUDES(table_lock)
{
    size_t count = 0;

    for (struct notification *notification; (notification = STAILQ_FIRST(notifications)); count++) {
        STAILQ_REMOVE_HEAD(notifications, link);
        notification->callback(notification->context, status);
        free(notification);
    }
    return count;
}

size_t pincache_srq_cancel(struct pincache_srq *srq)
{
    struct notification_list notifications = STAILQ_HEAD_INITIALIZER(notifications);

    lock_table();
    STAILQ_CONCAT(&notifications, &srq->notifications);
    if (!STAILQ_EMPTY(&notifications))
        /* If disarming fails, a later event finds an empty list, which is harmless. */
        set_limit(srq, 0);
    unlock_table();
    return complete_notifications(&notifications, -ECANCELED);
}

bool pincache_srq_dispatch(const struct ibv_async_event *event)
{
    bool has_failed = event->event_type == IBV_EVENT_SRQ_ERR;
    struct notification_list notifications = STAILQ_HEAD_INITIALIZER(notifications);
    struct pincache_srq *srq;

    if (!has_failed && event->event_type != IBV_EVENT_SRQ_LIMIT_REACHED)
        return false;
    lock_table();
    srq = find_queue((uintptr_t)event->element.srq->srq_context);
    bool is_known_queue = srq && srq->verbs == event->element.srq;
    if (is_known_queue) {
        STAILQ_CONCAT(&notifications, &srq->notifications);
        srq->has_failed |= has_failed;
    }
    unlock_table();
    complete_notifications(&notifications, has_failed ? -EIO : 0);
    return is_known_queue;
}

int pincache_srq_destroy(struct pincache_srq *srq)
{
    lock_table();
    srq->is_destroying = true;
    unlock_table();
    /* Cancel first: a thread may release its reference only after its notification. */
    pincache_srq_cancel(srq);

    lock_table();
    while (srq->reference_count)
        pthread_cond_wait(&reference_released, &table_lock.mutex);
    unlock_table();

    /*
     * ibv_destroy_srq() blocks until the queue's events are acknowledged. A thread does that after
     * pincache_srq_dispatch(), which takes the lock, so the lock must not be held here.
     */
    int error = ibv_destroy_srq(srq->verbs);

    lock_table();
    if (error)
        srq->is_destroying = false;
    else
        HASH_DEL(queue_table, srq);
    unlock_table();
    if (error)
        return report_device_error(srq->verbs->context, "destroy", error);
    free(srq);
    return 0;
}
