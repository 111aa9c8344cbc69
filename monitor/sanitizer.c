#include "monitor/sanitizer.h"

#ifdef __SANITIZE_THREAD__

pthread_key_t pc_sanitizer_key;

[[gnu::constructor]] static void create_key(void)
{
    pthread_key_create(&pc_sanitizer_key, nullptr);
}

#endif
