/* Finds the application's code among the calling thread's stack frames. */
#ifndef UTIL_CALL_SITE_H
#define UTIL_CALL_SITE_H

/* Each is an address inside a call instruction, or nullptr if the stack cannot be unwound. */
struct pc_call_site {
    const void *caller; /* in the innermost function outside pincache and the MPI library */
    const void *callee; /* in the library function that it has called */
};

/* Unwinds the stack, which takes some microseconds. It takes the dynamic loader's lock. */
struct pc_call_site pc_find_call_site(void);

#endif
