/* Prints the library's tables of settings and counters, as tab-separated rows, for tables.py. */
#include <pincache/settings.h>
#include <pincache/stats.h>

#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    const struct pincache_setting *setting;
    const struct pincache_counter *counter;
    char allowed[PINCACHE_TEXT_MAX];

    for (size_t i = 0; (setting = pincache_setting_at(i)); i++) {
        if (pincache_setting_allowed(setting, allowed, sizeof(allowed)) < 0)
            return EXIT_FAILURE;
        printf("%s\t%s\t%s\t%s\t%s\n", setting->scope == PINCACHE_SCOPE_CACHE ? "rcache" : "btl",
               setting->name, setting->help, setting->default_text, allowed);
    }
    for (size_t i = 0; (counter = pincache_counter_at(i)); i++)
        printf("counter\t%s\t%s\n", counter->name, counter->help);
    return EXIT_SUCCESS;
}
