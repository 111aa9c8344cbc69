/*
 * The build includes this header first in each C file of libpincache. It gives the definition of
 * each public call the symbol pc_own_NAME, which leaves NAME for its stub in entry_points.S.
 */
#ifndef RCACHE_COPIES_OWN_NAMES_H
#define RCACHE_COPIES_OWN_NAMES_H

#if defined PC_FORWARDS_CALLS && !defined __ASSEMBLER__
/* clang warns that it does not rename the static inline copies of a call, which need no symbol. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpragmas"
#endif
#define PC_PRAGMA(text) _Pragma(#text)
#define PC_PUBLIC_CALL(name) PC_PRAGMA(redefine_extname name pc_own_##name)
#include "rcache/copies/public_calls.inc"
#endif

#endif
