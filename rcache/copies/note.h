/*
 * The ELF note by which copies of libpincache find each other. A symbol would not do: a plugin may
 * hide it, and an executable does not export it. This header is for both C and assembly.
 *
 * The note's descriptor is the 32-bit offset from itself to the copy's pc_published_calls. Copies
 * of different versions read that, so a change to it or to struct pc_public_call needs a new type.
 * So does a new soname.
 */
#ifndef RCACHE_COPIES_NOTE_H
#define RCACHE_COPIES_NOTE_H

#define PC_NOTE_NAME "pincache"
#define PC_NOTE_TYPE 1

#endif
