#include "tools/check/result.h"

#include <stdarg.h>
#include <stdio.h>

void record_fault(struct result *result, enum check check, const char *format, ...)
{
    va_list arguments;

    if (result->faults[check][0])
        return;
    va_start(arguments, format);
    vsnprintf(result->faults[check], sizeof(result->faults[check]), format, arguments);
    va_end(arguments);
}

bool has_fault(const struct result *result)
{
    for (int check = 0; check < CHECK_COUNT; check++)
        if (result->faults[check][0])
            return true;
    return false;
}
