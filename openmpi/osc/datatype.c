#include "openmpi/osc/datatype.h"

#include <pincache/error.h>

#include <errno.h>
#include <pthread.h>
#include <stdcountof.h>
#include <stdlib.h>

/* Element types whose width follows from the datatype's size, as that of MPI_INTEGER does. */
enum element_class : uint8_t { SIGNED = PC_MCA_NO_ELEMENT_TYPE + 1, UNSIGNED, REAL, COMPLEX };

/* mpi.h declares these objects even if it omits the macro of an optional Fortran type. */
#define PREDEFINED(name, class) {&ompi_mpi_##name.dt, class}

static const struct {
    MPI_Datatype handle;
    uint8_t element; /* an enum pc_osc_type or an enum element_class */
} predefined_types[] = {
    PREDEFINED(double, REAL),
    PREDEFINED(float, REAL),
    PREDEFINED(byte, UNSIGNED),
    PREDEFINED(packed, UNSIGNED),
    PREDEFINED(char, SIGNED),
    PREDEFINED(signed_char, SIGNED),
    PREDEFINED(wchar, SIGNED),
    PREDEFINED(short, SIGNED),
    PREDEFINED(int, SIGNED),
    PREDEFINED(long, SIGNED),
    PREDEFINED(long_long_int, SIGNED),
    PREDEFINED(unsigned_char, UNSIGNED),
    PREDEFINED(unsigned_short, UNSIGNED),
    PREDEFINED(unsigned, UNSIGNED),
    PREDEFINED(unsigned_long, UNSIGNED),
    PREDEFINED(unsigned_long_long, UNSIGNED),
    PREDEFINED(int8_t, SIGNED),
    PREDEFINED(int16_t, SIGNED),
    PREDEFINED(int32_t, SIGNED),
    PREDEFINED(int64_t, SIGNED),
    PREDEFINED(uint8_t, UNSIGNED),
    PREDEFINED(uint16_t, UNSIGNED),
    PREDEFINED(uint32_t, UNSIGNED),
    PREDEFINED(uint64_t, UNSIGNED),
    PREDEFINED(aint, SIGNED),
    PREDEFINED(offset, SIGNED),
    PREDEFINED(count, SIGNED),
    PREDEFINED(c_bool, UNSIGNED),
    PREDEFINED(cxx_bool, UNSIGNED),
    PREDEFINED(long_double, PC_OSC_LONG_DOUBLE),
    PREDEFINED(c_float_complex, COMPLEX),
    PREDEFINED(c_double_complex, COMPLEX),
    PREDEFINED(c_long_double_complex, PC_OSC_LONG_DOUBLE_COMPLEX),
    PREDEFINED(cxx_cplex, COMPLEX),
    PREDEFINED(cxx_dblcplex, COMPLEX),
    PREDEFINED(cxx_ldblcplex, PC_OSC_LONG_DOUBLE_COMPLEX),
    PREDEFINED(short_int, PC_OSC_SHORT_INT),
    PREDEFINED(2int, PC_OSC_INT_INT),
    PREDEFINED(long_int, PC_OSC_LONG_INT),
    PREDEFINED(float_int, PC_OSC_FLOAT_INT),
    PREDEFINED(double_int, PC_OSC_DOUBLE_INT),
    PREDEFINED(longdbl_int, PC_OSC_LONG_DOUBLE_INT),
    PREDEFINED(character, UNSIGNED),
    PREDEFINED(logical, SIGNED),
    PREDEFINED(logical1, SIGNED),
    PREDEFINED(logical2, SIGNED),
    PREDEFINED(logical4, SIGNED),
    PREDEFINED(logical8, SIGNED),
    PREDEFINED(integer, SIGNED),
    PREDEFINED(integer1, SIGNED),
    PREDEFINED(integer2, SIGNED),
    PREDEFINED(integer4, SIGNED),
    PREDEFINED(integer8, SIGNED),
    PREDEFINED(integer16, SIGNED),
    PREDEFINED(real, REAL),
    PREDEFINED(dblprec, REAL),
    PREDEFINED(real2, REAL),
    PREDEFINED(real4, REAL),
    PREDEFINED(real8, REAL),
    PREDEFINED(real16, REAL),
    PREDEFINED(cplex, COMPLEX),
    PREDEFINED(dblcplex, COMPLEX),
    PREDEFINED(ldblcplex, PC_OSC_LONG_DOUBLE_COMPLEX),
    PREDEFINED(complex8, COMPLEX),
    PREDEFINED(complex16, COMPLEX),
    PREDEFINED(complex32, COMPLEX),
    PREDEFINED(2integer, PC_OSC_INT_INT),
    PREDEFINED(2real, PC_OSC_FLOAT_FLOAT),
    PREDEFINED(2dblprec, PC_OSC_DOUBLE_DOUBLE),
    PREDEFINED(2cplex, PC_MCA_NO_ELEMENT_TYPE),
    PREDEFINED(2dblcplex, PC_MCA_NO_ELEMENT_TYPE),
};

/*
 * A hash table of the predefined types, with linear probing. It does not change while a window
 * exists, so a lookup takes no lock. Any other type has its entry in an attribute.
 */
static struct table_slot {
    MPI_Datatype handle;
    struct pc_mca_datatype *entry;
} predefined_table[256];

static int attribute_key = MPI_KEYVAL_INVALID;

/* Serializes opening and the setting of attributes. Setting one again would free its entry. */
static pthread_mutex_t update_mutex = PTHREAD_MUTEX_INITIALIZER;

/* Returns the slot of `handle`, or the empty slot that it would take. */
static struct table_slot *find_slot(MPI_Datatype handle)
{
    size_t index = (uintptr_t)handle / sizeof(ompi_predefined_datatype_t);

    for (;; index++) {
        struct table_slot *slot = &predefined_table[index % countof(predefined_table)];

        if (slot->handle == handle || !slot->handle)
            return slot;
    }
}

/* Returns the type of `size` bytes in the class `element`, or `element` if that is a type. */
static enum pc_osc_type select_element_type(uint8_t element, uint64_t size)
{
    switch (element) {
    case SIGNED:
    case UNSIGNED:
        if (__builtin_popcountll(size) != 1 || size > sizeof(int64_t))
            return PC_MCA_NO_ELEMENT_TYPE;
        return (element == SIGNED ? PC_OSC_INT8 : PC_OSC_UINT8) + __builtin_ctzll(size);
    case REAL:
        return size == 4    ? PC_OSC_FLOAT
               : size == 8  ? PC_OSC_DOUBLE
               : size == 16 ? PC_OSC_FLOAT128
                            : PC_MCA_NO_ELEMENT_TYPE;
    case COMPLEX:
        return size == 8    ? PC_OSC_FLOAT_COMPLEX
               : size == 16 ? PC_OSC_DOUBLE_COMPLEX
               : size == 32 ? PC_OSC_FLOAT128_COMPLEX
                            : PC_MCA_NO_ELEMENT_TYPE;
    default:
        return element;
    }
}

/* Returns the element type of a predefined datatype that is not in the table. */
static enum pc_osc_type get_f90_element_type(MPI_Datatype handle)
{
    int combiner = MPI_COMBINER_NAMED, size = 0;

    (void)PMPI_Type_get_envelope(handle, &(int){}, &(int){}, &(int){}, &combiner);
    (void)PMPI_Type_size(handle, &size);

    /* Open MPI maps the precisions above that of double to long double. */
    switch (combiner) {
    case MPI_COMBINER_F90_INTEGER:
        return select_element_type(SIGNED, size);
    case MPI_COMBINER_F90_REAL:
        return size > 8 ? PC_OSC_LONG_DOUBLE : select_element_type(REAL, size);
    case MPI_COMBINER_F90_COMPLEX:
        return size > 16 ? PC_OSC_LONG_DOUBLE_COMPLEX : select_element_type(COMPLEX, size);
    default:
        return PC_MCA_NO_ELEMENT_TYPE;
    }
}

static enum pc_osc_type get_element_type(MPI_Datatype handle)
{
    MPI_Datatype element = ompi_datatype_get_single_predefined_type_from_args(handle);

    if (!element)
        return PC_MCA_NO_ELEMENT_TYPE;

    const struct table_slot *slot = find_slot(element);

    return slot->handle ? slot->entry->element_type : get_f90_element_type(element);
}

static int free_entry(MPI_Datatype, int /* key */, void *entry, void *)
{
    free(entry);
    return MPI_SUCCESS;
}

/* Returns the entry in the attribute of `handle`, or nullptr. */
static struct pc_mca_datatype *get_attribute(MPI_Datatype handle)
{
    struct pc_mca_datatype *entry;
    int is_set = 0;

    (void)PMPI_Type_get_attr(handle, attribute_key, (void *)&entry, &is_set);
    return is_set ? entry : nullptr;
}

/* Returns a new entry, which the attribute of `handle` owns, or nullptr. */
static struct pc_mca_datatype *create_attribute(MPI_Datatype handle)
{
    struct pc_mca_datatype *entry = pc_mca_flatten_datatype(handle);

    if (!entry)
        return nullptr;
    entry->element_type = get_element_type(handle);
    if (PMPI_Type_set_attr(handle, attribute_key, entry) == MPI_SUCCESS)
        return entry;
    free(entry);
    pincache_fail(-ENOMEM, "out of memory for an attribute of datatype %p", (void *)handle);
    return nullptr;
}

[[gnu::noinline]] static const struct pc_mca_datatype *get_derived_datatype(MPI_Datatype handle)
{
    struct pc_mca_datatype *entry = get_attribute(handle);

    if (!entry) {
        pthread_mutex_lock(&update_mutex);
        if (!(entry = get_attribute(handle)))
            entry = create_attribute(handle);
        pthread_mutex_unlock(&update_mutex);
    }
    return entry;
}

const struct pc_mca_datatype *pc_mca_get_datatype(MPI_Datatype handle)
{
    const struct table_slot *slot = find_slot(handle);

    return slot->handle ? slot->entry : get_derived_datatype(handle);
}

[[nodiscard]] static int fill_predefined_table(void)
{
    for (size_t i = 0; i < countof(predefined_types); i++) {
        MPI_Datatype handle = predefined_types[i].handle;
        struct table_slot *slot = find_slot(handle);

        if (slot->handle)
            continue; /* an earlier call filled it, and then failed */
        if (!(slot->entry = pc_mca_flatten_datatype(handle)))
            return -ENOMEM;
        slot->entry->element_type =
            select_element_type(predefined_types[i].element, slot->entry->layout.size);
        slot->handle = handle;
    }
    return 0;
}

int pc_mca_open_datatypes(void)
{
    int ret = 0;

    pthread_mutex_lock(&update_mutex);
    if (attribute_key == MPI_KEYVAL_INVALID && (ret = fill_predefined_table()) == 0 &&
        PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, free_entry, &attribute_key, nullptr) !=
            MPI_SUCCESS)
        ret = pincache_fail(-ENOMEM, "out of memory for a datatype attribute key");
    pthread_mutex_unlock(&update_mutex);
    return ret;
}

void pc_mca_close_datatypes(void)
{
    /* PMPI_Type_free_keyval() is a fatal error during finalization. */
    if (attribute_key != MPI_KEYVAL_INVALID)
        (void)ompi_attr_free_keyval(TYPE_ATTR, &attribute_key, false);
    attribute_key = MPI_KEYVAL_INVALID;
    for (size_t i = 0; i < countof(predefined_table); i++) {
        free(predefined_table[i].entry);
        predefined_table[i] = (struct table_slot){};
    }
}
