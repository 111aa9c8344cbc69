#ifndef UTIL_SYMBOL_H
#define UTIL_SYMBOL_H

#include "util/range.h"

#include <dlfcn.h>
#include <link.h>

/*
 * Returns the address range of the dynamic symbol that starts at `address`, a result of dlsym().
 * Returns {0, 0} if `address` is nullptr or has no symbol. Takes the dynamic loader's lock.
 */
static inline struct pc_range pc_get_symbol_extent(const void *address)
{
    const ElfW(Sym) *symbol = nullptr;

    if (!address || !dladdr1(address, &(Dl_info){}, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
        return (struct pc_range){};
    return (struct pc_range){(uintptr_t)address, (uintptr_t)address + symbol->st_size};
}

#endif
