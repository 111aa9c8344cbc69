#include "tools/check/output.h"

#include "util/json.h"

#include "config.h"

#include <stdcountof.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

static const char *const transport_names[] = {
    [TRANSPORT_OTHER] = "other", [TRANSPORT_TCP] = "tcp", [TRANSPORT_VERBS] = "verbs"};

/* Indexed by the bit number of an outlier_flag. */
static const char *const outlier_names[] = {"transport", "latency", "bandwidth"};

struct totals {
    int host_count;
    struct cache_counts counts;
};

static struct totals compute_totals(const struct report *report)
{
    struct totals totals = {};

    for (int i = 0; i < report->rank_count; i++) {
        const struct result *result = &report->results[i];

        totals.host_count += result->member.rank == result->member.host_leader;
        totals.counts.pins += result->counts.pins;
        totals.counts.hits += result->counts.hits;
        totals.counts.invalidations += result->counts.invalidations;
    }
    return totals;
}

static void print_pairs(const struct report *report)
{
    int width = sizeof("Host") - 1;

    for (int i = 0; i < report->rank_count; i++)
        width = MAX(width, (int)strlen(report->results[i].member.host));
    printf("%6s  %-*s  %6s  %-*s  %-9s  %12s  %10s\n", "Rank", width, "Host", "Peer", width, "Host",
           "Transport", "Latency (us)", "MiB/s");
    for (int i = 0; i < report->pair_count; i++) {
        const struct rated_pair *pair = &report->pairs[i];
        const struct result *result = pair->initiator;

        printf("%6d  %-*s  %6d  %-*s  %-9s  %12.1f  %10.0f", result->member.rank, width,
               result->member.host, pair->responder->member.rank, width,
               pair->responder->member.host, transport_names[result->transport], result->latency_us,
               result->bandwidth_mib_per_s);
        if (pair->outlier_flags)
            fputs("  OUTLIER:", stdout);
        for (size_t bit = 0; bit < countof(outlier_names); bit++)
            if (pair->outlier_flags >> bit & 1)
                printf(" %s", outlier_names[bit]);
        putchar('\n');
    }
}

static void print_remedy(const struct finding_kind *kind)
{
    if (kind)
        printf("  Remedy: %s\n", kind->remedy);
}

/* Each kind's remedy is printed once, after its last finding. */
static void print_finding(const struct finding *finding, void *context)
{
    const struct finding_kind **previous_kind = (const struct finding_kind **)context;

    if (finding->kind != *previous_kind) {
        print_remedy(*previous_kind);
        putchar('\n');
        *previous_kind = finding->kind;
    }
    fputs(finding->kind->is_fault ? "FAULT: " : "Warning: ", stdout);
    if (finding->member)
        printf("rank %d on %s: ", finding->member->rank, finding->member->host);
    puts(finding->cause);
}

void print_text_report(const struct report *report)
{
    struct totals totals = compute_totals(report);
    const struct finding_kind *last_kind = nullptr;
    int fault_count = count_faults(report);

    print_pairs(report);
    printf("\nThe invalidation step made %llu pins, %llu hits and %llu invalidations.\n",
           totals.counts.pins, totals.counts.hits, totals.counts.invalidations);
    visit_findings(report, print_finding, (void *)&last_kind);
    print_remedy(last_kind);
    printf("\n%s: %d fault%s in %d ranks on %d host%s\n", fault_count ? "FAILED" : "PASSED",
           fault_count, fault_count == 1 ? "" : "s", report->rank_count, totals.host_count,
           totals.host_count == 1 ? "" : "s");
}

static void write_pair(struct pc_json_writer *writer, const struct rated_pair *pair)
{
    const struct result *result = pair->initiator;

    pc_json_open_container(writer, nullptr, '{');
    pc_json_write_literal(writer, "rank", "%d", result->member.rank);
    pc_json_write_string(writer, "host", result->member.host);
    pc_json_write_literal(writer, "peer_rank", "%d", pair->responder->member.rank);
    pc_json_write_string(writer, "peer_host", pair->responder->member.host);
    pc_json_write_string(writer, "transport", transport_names[result->transport]);
    pc_json_write_literal(writer, "latency_us", "%.2f", result->latency_us);
    pc_json_write_literal(writer, "bandwidth_mib_per_s", "%.1f", result->bandwidth_mib_per_s);
    pc_json_open_container(writer, "outlier", '[');
    for (size_t bit = 0; bit < countof(outlier_names); bit++)
        if (pair->outlier_flags >> bit & 1)
            pc_json_write_string(writer, nullptr, outlier_names[bit]);
    pc_json_close_container(writer, ']');
    pc_json_close_container(writer, '}');
}

static void write_finding(const struct finding *finding, void *writer)
{
    pc_json_open_container(writer, nullptr, '{');
    pc_json_write_string(writer, "severity", finding->kind->is_fault ? "fault" : "warning");
    pc_json_write_string(writer, "kind", finding->kind->key);
    if (finding->member) {
        pc_json_write_literal(writer, "rank", "%d", finding->member->rank);
        pc_json_write_string(writer, "host", finding->member->host);
    }
    pc_json_write_string(writer, "cause", finding->cause);
    pc_json_write_string(writer, "remedy", finding->kind->remedy);
    pc_json_close_container(writer, '}');
}

void print_json_report(const struct report *report)
{
    struct pc_json_writer writer = {.stream = stdout, .max_indent_depth = 2};
    struct totals totals = compute_totals(report);

    pc_json_open_container(&writer, nullptr, '{');
    pc_json_write_string(&writer, "version", PACKAGE_VERSION);
    pc_json_write_literal(&writer, "passed", "%s", count_faults(report) ? "false" : "true");
    pc_json_write_literal(&writer, "ranks", "%d", report->rank_count);
    pc_json_write_literal(&writer, "hosts", "%d", totals.host_count);
    pc_json_write_literal(&writer, "pins", "%llu", totals.counts.pins);
    pc_json_write_literal(&writer, "hits", "%llu", totals.counts.hits);
    pc_json_write_literal(&writer, "invalidations", "%llu", totals.counts.invalidations);
    pc_json_open_container(&writer, "pairs", '[');
    for (int i = 0; i < report->pair_count; i++)
        write_pair(&writer, &report->pairs[i]);
    pc_json_close_container(&writer, ']');
    pc_json_open_container(&writer, "findings", '[');
    visit_findings(report, write_finding, &writer);
    pc_json_close_container(&writer, ']');
    pc_json_close_container(&writer, '}');
}
