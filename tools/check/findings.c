#include "tools/check/findings.h"

#include <stdarg.h>
#include <stdio.h>

static const char WRONG_DATA_REMEDY[] =
    "Run this check without pincache, with OMPI_MCA_btl=self,vader,tcp. If the data is still "
    "wrong, take these hosts out of service and test their memory, adapters and cables. Otherwise "
    "turn pincache off, and report this output with that of pincache-info.";

static const char WINDOW_REMEDY[] = "If messages are wrong too, correct that first. Otherwise run "
                                    "jobs with --mca osc ^pincache, and "
                                    "report this output with that of pincache-info.";

static const struct finding_kind check_kinds[CHECK_COUNT] = {
    [CHECK_MESSAGES] = {"messages", true, WRONG_DATA_REMEDY},
    [CHECK_INVALIDATION] = {"invalidation", true,
                            "A stale registration was used. Set PINCACHE_LEAVE_PINNED=off, which "
                            "caches nothing, and report this output with that of pincache-info."},
    [CHECK_WINDOWS] = {"windows", true, WINDOW_REMEDY},
    [CHECK_ATOMICS] = {"atomics", true, WINDOW_REMEDY},
};

static const struct finding_kind not_running = {
    "not_running", true,
    "Run pincache-info on these hosts under the same launcher. It says whether Open MPI finds the "
    "components, and whether PINCACHE_ENABLE is off. Without an RDMA device, a job must ask for "
    "pincache: --mca pml ob1 --mca btl self,vader,pincache."};

static const struct finding_kind not_used = {
    "not_used", true,
    "Start the ranks on at least two hosts, with --mca pml ob1 --mca btl self,vader,pincache, or "
    "on "
    "one host with --mca pml ob1 --mca btl self,pincache."};

static const struct finding_kind fallback = {
    "fallback", false,
    "Run pincache-info on both hosts, which says why a port is not used. PINCACHE_FALLBACK=abort "
    "makes this an error."};

static const struct finding_kind slow_pair = {
    "slow_pair", false,
    "Suspect a host that is in two slow pairs. Check its link's rate and error counters, and "
    "whether other programs use its processors."};

static const struct finding_kind not_cached = {
    "not_cached", false,
    "Invalidation was not verified there. Run the check with PINCACHE_PRINT_STATS=on for the "
    "reason, and pincache-info for the monitors and the locked-memory limit."};

struct visitor {
    void (*visit)(const struct finding *, void *context);
    void *context;
};

[[gnu::format(printf, 4, 5)]] static void add_finding(const struct visitor *visitor,
                                                      const struct finding_kind *kind,
                                                      const struct member *member,
                                                      const char *format, ...)
{
    char cause[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    visitor->visit(&(struct finding){kind, member, cause}, visitor->context);
}

static void find_wrong_data(const struct report *report, const struct visitor *visitor)
{
    for (int check = 0; check < CHECK_COUNT; check++)
        for (const struct result *result = report->results;
             result < report->results + report->rank_count; result++)
            if (result->faults[check][0])
                add_finding(visitor, &check_kinds[check], &result->member, "%s",
                            result->faults[check]);
}

/* A pair on one host may use shared memory, but a job must test pincache somewhere. */
static void find_other_transports(const struct report *report, const struct visitor *visitor)
{
    bool is_explained = false, is_used = false;

    for (int i = 0; i < report->rank_count; i++) {
        const struct result *result = &report->results[i];

        if (!result->is_running) {
            add_finding(visitor, &not_running, &result->member, "pincache's BTL is not running");
            is_explained = true;
        }
    }
    for (int i = 0; i < report->pair_count; i++) {
        const struct rated_pair *pair = &report->pairs[i];

        if (pair->initiator->transport != TRANSPORT_OTHER) {
            is_used = true;
        } else if (pair->is_remote && pair->initiator->is_running && pair->responder->is_running) {
            add_finding(visitor, &not_used, &pair->initiator->member,
                        "another component carries the messages to rank %d on %s",
                        pair->responder->member.rank, pair->responder->member.host);
            is_explained = true;
        }
    }
    if (!is_used && !is_explained)
        add_finding(visitor, &not_used, nullptr, "no pair used pincache, so it was not tested");
}

static void find_outliers(const struct report *report, const struct visitor *visitor)
{
    const struct rated_pair *end = report->pairs + report->pair_count;

    for (const struct rated_pair *pair = report->pairs; pair < end; pair++)
        if (pair->outlier_flags & OUTLIER_TRANSPORT)
            add_finding(visitor, &fallback, &pair->initiator->member,
                        "tcp reaches rank %d on %s, while other pairs use verbs",
                        pair->responder->member.rank, pair->responder->member.host);
    for (const struct rated_pair *pair = report->pairs; pair < end; pair++)
        if (pair->outlier_flags & (OUTLIER_LATENCY | OUTLIER_BANDWIDTH))
            add_finding(visitor, &slow_pair, &pair->initiator->member,
                        "%.1f us and %.0f MiB/s to rank %d on %s, where %.1f us and %.0f MiB/s are "
                        "typical",
                        pair->initiator->latency_us, pair->initiator->bandwidth_mib_per_s,
                        pair->responder->member.rank, pair->responder->member.host,
                        pair->typical_latency_us, pair->typical_bandwidth_mib_per_s);
}

static void find_unused_caches(const struct report *report, const struct visitor *visitor)
{
    for (int i = 0; i < report->rank_count; i++) {
        const struct result *result = &report->results[i];

        if (result->transport != TRANSPORT_OTHER && !result->counts.invalidations)
            add_finding(visitor, &not_cached, &result->member,
                        "no cached registration was invalidated, after %llu pins and %llu hits",
                        result->counts.pins, result->counts.hits);
    }
}

void visit_findings(const struct report *report,
                    void (*visit)(const struct finding *, void *context), void *context)
{
    const struct visitor visitor = {visit, context};

    find_wrong_data(report, &visitor);
    find_other_transports(report, &visitor);
    find_outliers(report, &visitor);
    find_unused_caches(report, &visitor);
}

static void count_if_fault(const struct finding *finding, void *fault_count)
{
    *(int *)fault_count += finding->kind->is_fault;
}

int count_faults(const struct report *report)
{
    int fault_count = 0;

    visit_findings(report, count_if_fault, &fault_count);
    return fault_count;
}
