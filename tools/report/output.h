/* The callbacks for summarize_jobs() that print a job on standard output. */
#ifndef TOOLS_REPORT_OUTPUT_H
#define TOOLS_REPORT_OUTPUT_H

#include "tools/report/summary.h"

/* `job_count` is a size_t that counts the jobs printed so far. */
void print_job_as_text(const struct job *job, void *job_count);

/* `writer` is a pc_json_writer with an open array. */
void print_job_as_json(const struct job *job, void *writer);

#endif
