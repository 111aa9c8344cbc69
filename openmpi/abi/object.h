/* Open MPI's reference-counted objects and containers. A debug build has other layouts. */
#ifndef OPENMPI_ABI_OBJECT_H
#define OPENMPI_ABI_OBJECT_H

#include "openmpi/abi/base.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct opal_object_t opal_object_t;
typedef struct opal_class_t opal_class_t;

struct opal_class_t {
    const char *cls_name;
    opal_class_t *cls_parent;
    void *reserved[3];
    /* Both arrays end with nullptr, and are valid after opal_class_initialize(). */
    void (**cls_construct_array)(opal_object_t *);
    void (**cls_destruct_array)(opal_object_t *);
    size_t cls_sizeof;
};

struct opal_object_t {
    opal_class_t *obj_class;
    int32_t obj_reference_count;
};

typedef struct opal_list_item_t {
    opal_object_t super;
    volatile struct opal_list_item_t *opal_list_next;
    void *reserved[2];
} opal_list_item_t;

/* A circular list, which starts and ends at its sentinel. */
typedef struct opal_list_t {
    opal_object_t super;
    opal_list_item_t opal_list_sentinel;
    size_t opal_list_length;
} opal_list_t;

typedef struct opal_free_list_item_t {
    opal_list_item_t super;
    void *reserved[2];
} opal_free_list_item_t;

typedef struct opal_mutex_t {
    opal_object_t super;
#if OPAL_MAJOR_VERSION >= 5
    pthread_mutex_t m_lock;
#else
    pthread_mutex_t m_lock_pthread;
#endif
    int32_t reserved;
} opal_mutex_t;

typedef struct opal_hash_table_t {
    opal_object_t super;
    void *reserved[7];
} opal_hash_table_t;

typedef struct opal_pointer_array_t {
    opal_object_t super;
    opal_mutex_t lock;
    int reserved_counts[2];
    int size;
    void *reserved_bitmap[2];
    void **addr;
} opal_pointer_array_t;

typedef struct opal_bitmap_t opal_bitmap_t;

extern opal_class_t opal_object_t_class, opal_list_item_t_class, opal_list_t_class,
    opal_free_list_item_t_class, opal_mutex_t_class, opal_hash_table_t_class,
    opal_pointer_array_t_class;

/* Does nothing if `class` is initialized. */
void opal_class_initialize(opal_class_t *class);

int opal_hash_table_init(opal_hash_table_t *table, size_t capacity);
int opal_hash_table_get_value_uint64(opal_hash_table_t *table, uint64_t key, void **value);
int opal_hash_table_set_value_uint64(opal_hash_table_t *table, uint64_t key, void *value);

int opal_bitmap_set_bit(opal_bitmap_t *bitmap, int index);

static inline pthread_mutex_t *pc_mca_get_pthread_mutex(opal_mutex_t *mutex)
{
#if OPAL_MAJOR_VERSION >= 5
    return &mutex->m_lock;
#else
    return &mutex->m_lock_pthread;
#endif
}

/* Initializes the class->cls_sizeof bytes at `object`, with one reference. */
static inline void pc_mca_construct_object(opal_object_t *object, opal_class_t *class)
{
    opal_class_initialize(class);
    *object = (opal_object_t){.obj_class = class, .obj_reference_count = 1};
    for (size_t i = 0; class->cls_construct_array[i]; i++)
        class->cls_construct_array[i](object);
}

static inline void pc_mca_destruct_object(opal_object_t *object)
{
    const opal_class_t *class = object->obj_class;

    for (size_t i = 0; class->cls_destruct_array[i]; i++)
        class->cls_destruct_array[i](object);
}

/* Drops a reference to an object from malloc(), and frees the object if that was the last. */
static inline void pc_mca_release_object(opal_object_t *object)
{
    /* Pairs with the same decrement on other threads, so their accesses precede the free(). */
    if (__atomic_sub_fetch(&object->obj_reference_count, 1, __ATOMIC_ACQ_REL) == 0) {
        pc_mca_destruct_object(object);
        free(object);
    }
}

#define OBJ_CONSTRUCT(object, type) pc_mca_construct_object((void *)(object), &type##_class)
#define OBJ_DESTRUCT(object) pc_mca_destruct_object((void *)(object))
#define OBJ_RELEASE(object) pc_mca_release_object((void *)(object))

/* Points `item`, whose type is `type *`, at each element of `list`. */
#define OPAL_LIST_FOREACH(item, list, type)                                                        \
    for ((item) = (typeof(type) *)(list)->opal_list_sentinel.opal_list_next;                       \
         (void *)(item) != &(list)->opal_list_sentinel;                                            \
         (item) = (typeof(type) *)((opal_list_item_t *)(item))->opal_list_next)

#endif
