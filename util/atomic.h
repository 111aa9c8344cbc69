/*
 * Atomic accesses to plain variables. The structs that the public headers share with C++ cannot
 * have _Atomic members. Each acquire or release has a comment that names the access it pairs with.
 */
#ifndef UTIL_ATOMIC_H
#define UTIL_ATOMIC_H

#define PC_LOAD_RELAXED(variable) __atomic_load_n(&(variable), __ATOMIC_RELAXED)
#define PC_LOAD_ACQUIRE(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define PC_STORE_RELAXED(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELAXED)
#define PC_STORE_RELEASE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)

#endif
