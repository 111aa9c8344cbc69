/*
 * A process may have several copies of libpincache, as when each of two Python wheels brings one.
 * They cannot all monitor memory: a system call in libc takes one patch, and a mapping takes one
 * userfaultfd. A later copy therefore forwards all public calls to the first, and runs nothing.
 */
#include "rcache/copies/note.h"

#include <pincache/rcache.h>

#include <link.h>
#include <string.h>
#include <sys/param.h>

/* An entry of a copy's table, which ends with a null `name`. */
struct pc_public_call {
    const char *name;
    void (*function)(void);
};

/* This copy's table, in entry_points.S. */
[[gnu::visibility("hidden")]] extern struct pc_public_call pc_public_calls[];

/* Points to that table once it is final. The dynamic loader runs one constructor at a time. */
struct pc_public_call *pc_published_calls;

static typeof(pincache_acquire) *first_copy_acquire;
static typeof(pincache_hit_acquire_slow) *first_copy_acquire_slow;

/* Returns the entry for `name`, or the table's terminator. */
static struct pc_public_call *find_call(struct pc_public_call *table, const char *name)
{
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table;
}

/* A copy of an older version may lack a call, and a cache cannot be used through two copies. */
static bool has_all_calls(struct pc_public_call *table)
{
    for (const struct pc_public_call *call = pc_public_calls; call->name; call++)
        if (!find_call(table, call->name)->name)
            return false;
    return true;
}

/* Returns the table that a copy has published through one of these notes, or nullptr. */
static struct pc_public_call *find_published_table(const char *notes, size_t size, size_t alignment)
{
    for (size_t offset = 0; offset + sizeof(ElfW(Nhdr)) <= size;) {
        const ElfW(Nhdr) *note = (const void *)(notes + offset);
        size_t descriptor_offset = roundup(offset + sizeof(*note) + note->n_namesz, alignment);
        const char *descriptor = notes + descriptor_offset;

        offset = roundup(descriptor_offset + note->n_descsz, alignment);
        if (offset <= size && note->n_type == PC_NOTE_TYPE &&
            note->n_namesz == sizeof(PC_NOTE_NAME) &&
            memcmp(note + 1, PC_NOTE_NAME, sizeof(PC_NOTE_NAME)) == 0)
            return *(struct pc_public_call **)((uintptr_t)descriptor +
                                               (uintptr_t)*(const int32_t *)descriptor);
    }
    return nullptr;
}

/* A tool that edits ELF files may leave a note's header that points outside the mapped segments. */
static bool is_segment_loaded(const struct dl_phdr_info *object, const ElfW(Phdr) * segment)
{
    for (const ElfW(Phdr) *load = object->dlpi_phdr; load < object->dlpi_phdr + object->dlpi_phnum;
         load++)
        if (load->p_type == PT_LOAD && (load->p_flags & PF_R) &&
            segment->p_vaddr >= load->p_vaddr &&
            segment->p_vaddr + segment->p_memsz <= load->p_vaddr + load->p_memsz)
            return true;
    return false;
}

/* If `object` has a usable copy, stores its table at `out` and ends dl_iterate_phdr(). */
static int find_first_copy(struct dl_phdr_info *object, size_t, void *out)
{
    for (const ElfW(Phdr) *segment = object->dlpi_phdr;
         segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_NOTE || !is_segment_loaded(object, segment))
            continue;
        struct pc_public_call *table =
            find_published_table((const char *)(object->dlpi_addr + segment->p_vaddr),
                                 segment->p_memsz, segment->p_align == 8 ? 8 : 4);

        if (table && has_all_calls(table)) {
            *(struct pc_public_call **)out = table;
            return 1;
        }
    }
    return 0;
}

/*
 * The inline hit reads this copy's pincache_hit_thread_state, which stays empty, so each acquire
 * comes here. The first copy's pincache_acquire() repeats the hit with its own thread state.
 */
static int acquire_in_first_copy(struct pincache *cache, void *address, size_t length,
                                 unsigned access, struct pincache_region *undo_region,
                                 struct pincache_region **out)
{
    if (undo_region)
        return first_copy_acquire_slow(cache, address, length, access, undo_region, out);
    return first_copy_acquire(cache, address, length, access, out);
}

static void forward_calls(struct pc_public_call *table)
{
    struct pc_public_call *acquire_slow = find_call(pc_public_calls, "pincache_hit_acquire_slow");

    for (struct pc_public_call *call = pc_public_calls; call->name; call++)
        call->function = find_call(table, call->name)->function;
    first_copy_acquire = (typeof(first_copy_acquire))find_call(table, "pincache_acquire")->function;
    first_copy_acquire_slow = (typeof(first_copy_acquire_slow))acquire_slow->function;
    acquire_slow->function = (void (*)(void))acquire_in_first_copy;
    find_call(pc_public_calls, "pincache_hit_release_slow")->function =
        find_call(table, "pincache_release")->function;
}

/* The priority makes it precede the application's constructors in a static link. */
[[gnu::constructor(101)]] static void select_copy(void)
{
    struct pc_public_call *table = nullptr;

    if (dl_iterate_phdr(find_first_copy, &table))
        forward_calls(table);
    pc_published_calls = pc_public_calls;
}
