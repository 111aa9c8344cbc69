/*
 * An exiting thread makes memory calls after ThreadSanitizer has destroyed its state, and
 * instrumented code would then crash. In such a build, the hooks therefore handle only the threads
 * that have a value for a thread-specific key, which glibc clears earlier in the exit.
 */
#ifndef MONITOR_SANITIZER_H
#define MONITOR_SANITIZER_H

#ifdef __SANITIZE_THREAD__

#include <pthread.h>

extern pthread_key_t pc_sanitizer_key;

#define pc_sanitizer_enable_hooks() pthread_setspecific(pc_sanitizer_key, &pc_sanitizer_key)
#define pc_sanitizer_allows_hooks() pthread_getspecific(pc_sanitizer_key)

#else

#define pc_sanitizer_enable_hooks() ((void)0)
#define pc_sanitizer_allows_hooks() true

#endif

#endif
