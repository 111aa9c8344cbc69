/* Prints the report on standard output. */
#ifndef TOOLS_CHECK_OUTPUT_H
#define TOOLS_CHECK_OUTPUT_H

#include "tools/check/findings.h"

void print_text_report(const struct report *report);
void print_json_report(const struct report *report);

#endif
