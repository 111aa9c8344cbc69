#!/usr/bin/env python3
"""Tests pincache-report through its command line. Run it from the build directory."""

import json
import random
import subprocess
import unittest
from pathlib import Path

TOOL = "tools/report/pincache-report"
# Two consecutive jobs of two ranks, as commit 56c9399 wrote them.
VERSION_1 = Path(__file__).with_name("version1.jsonl").read_bytes()


def make_record(rank, job_id="7", **members):
    return {
        "time": 1800000000,
        "host": f"node{rank // 2}",
        "rank": rank,
        "pid": 100 + rank,
        "transport": "verbs",
        "hits": 90,
        "misses": 10,
        "pins": 10,
        "pin_ns": 1000000,
        "saved_ns": 9000000,
        "elapsed_ns": 900000000,
        "sends": 5,
        "version": "1.2.3",
        "record_id": f"{job_id}-{rank}",
        "snapshot": False,
        "job_id": job_id,
        "job_size": 4,
        "user": "user1",
        "program": "solver",
        "settings": {"hits": "3"},
    } | members


def encode_records(records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def run_tool(data, *arguments):
    return subprocess.run([TOOL, *arguments], input=data, capture_output=True, timeout=300)


class ReportToolTest(unittest.TestCase):
    def get_jobs(self, records):
        process = run_tool(encode_records(records), "--json")
        self.assertEqual((process.returncode, process.stderr), (0, b""))
        return json.loads(process.stdout)["jobs"]

    def test_records_of_one_rank_are_summed(self):
        records = [make_record(rank) for rank in range(3)]
        records.append(make_record(0, record_id="second", transport="tcp", hits=30, sends=2))
        (job,) = self.get_jobs(records)
        self.assertEqual([job[key] for key in ("ranks", "hosts", "job_size")], [3, 2, 4])
        self.assertEqual((job["totals"]["hits"], job["totals"]["saved_ns"]), (300, 36000000))
        transports = [(row["transport"], row["ranks"], row["sends"]) for row in job["transports"]]
        self.assertEqual(transports, [("verbs", 3, 15), ("tcp", 1, 2)])
        text = run_tool(encode_records(records)).stdout.decode()
        self.assertIn("3 on 2 hosts, for 900 ms; 1 more left no record", text)
        self.assertIn("about 12.0 ms per rank (1.3% of the elapsed time), 36.0 ms in total", text)

    def test_only_the_last_record_of_a_cache_counts(self):
        records = [
            make_record(0, snapshot=True, elapsed_ns=1, hits=1),
            make_record(0, hits=1000),
            make_record(1, snapshot=True, elapsed_ns=1, hits=2),
            make_record(1, snapshot=True, elapsed_ns=2, hits=20),
        ]
        for order in records, records[::-1], records * 2:
            (job,) = self.get_jobs(order)
            self.assertEqual((job["totals"]["hits"], job["unfinished_ranks"]), (1020, 1))

    def test_mixed_jobs_give_the_same_summaries_as_separate_ones(self):
        identities = [("9", "a"), ("10", "a"), ("10", "b")]
        jobs = [
            [
                make_record(rank, job_id, job_step=step, record_id=f"{job_id}{step}{rank}", hits=i)
                for rank in range(20)
            ]
            for i, (job_id, step) in enumerate(identities)
        ]
        mixed = sum(jobs, [])
        random.Random(1).shuffle(mixed)
        self.assertEqual(self.get_jobs(mixed), [self.get_jobs(job)[0] for job in jobs])

    def test_line_endings_and_blank_lines_make_no_difference(self):
        clean = encode_records(make_record(rank) for rank in range(4))
        expected = run_tool(clean).stdout
        endings = [b"\r\n", b"\n\n", b"   \n \t\r\n"]
        variants = [clean.replace(b"\n", ending) for ending in endings]
        for data in *variants, clean.rstrip(), b"\xef\xbb\xbf" + clean:
            process = run_tool(data)
            self.assertEqual((process.returncode, process.stdout, process.stderr), (0, expected, b""))

    def test_truncated_last_line_is_named_and_skipped(self):
        clean = encode_records(make_record(rank) for rank in range(2))
        expected = run_tool(clean).stdout
        last = encode_records([make_record(2)]).rstrip()
        for length in range(1, len(last), 11):
            process = run_tool(clean + last[:length])
            self.assertEqual((process.returncode, process.stdout), (1, expected))
            self.assertIn(b"line 3 is skipped: it is truncated", process.stderr)

    def test_invalid_lines_are_named_and_skipped(self):
        clean = encode_records([make_record(0)])
        for line, message in [
            (b"pincache: host=a", b"not valid JSON"),
            (clean.rstrip() * 2, b"not valid JSON"),
            (b"\0" * 100, b"not valid JSON"),
            (b"[" * 100000 + b"]" * 100000, b"not a record"),
            (b'{"name": 1}', b"not a record"),
            (b'{"host": "a", "hits": -1}', b'"hits" is -1'),
            (b'{"host": "a", "hits": 18446744073709551616}', b"64-bit"),
        ]:
            process = run_tool(line + b"\n" + clean)
            self.assertEqual((process.returncode, process.stdout), (1, run_tool(clean).stdout))
            self.assertRegex(process.stderr, b"line 1 is skipped: .*" + message)

    def test_input_without_a_report_is_an_error(self):
        for arguments, message in [
            ([], b"has no record"),
            (["absent.jsonl"], b"cannot open absent.jsonl"),
            (["."], b"cannot read ."),
            (["/dev/zero"], b"line 1 is longer than 1048576 bytes"),
            (["--jsno"], b"unrecognized option"),
        ]:
            process = run_tool(b"", *arguments)
            self.assertEqual((process.returncode, process.stdout), (2, b""))
            self.assertIn(message, process.stderr)

    def test_version_1_is_read_and_split_into_jobs(self):
        process = run_tool(VERSION_1, "--json")
        self.assertEqual(process.returncode, 0)
        self.assertIn(b"line 3 is taken to start another job", process.stderr)
        first, second = json.loads(process.stdout)["jobs"]
        records = [json.loads(line) for line in VERSION_1.splitlines()]
        for job, ranks in (first, records[:2]), (second, records[2:]):
            for key in "hits", "misses", "evictions", "invalidations", "pins", "pin_ns":
                self.assertEqual(job["totals"][key], sum(rank[key] for rank in ranks))
            self.assertEqual(job["advice"], [])  # it could save only 1 ms
        saved_ns = sum(rank["pin_ns"] for rank in records[2:]) * 80 / 16
        self.assertAlmostEqual(second["totals"]["saved_ns"], saved_ns, delta=160)
        slow = VERSION_1.replace(b'"pin_ns":537697', b'"pin_ns":537697000')
        self.assertIn(b"Raise PINCACHE_MAX_ENTRIES. (1 rank)", run_tool(slow).stdout)

    def test_version_1_labels_do_not_replace_keys(self):
        labels = b'"hits":"x","host":"y","record_id":"z","snapshot":"true","job_id":"1","transport"'
        labelled = VERSION_1.replace(b'"transport"', labels)
        self.assertEqual(run_tool(labelled, "--json").stdout, run_tool(VERSION_1, "--json").stdout)

    def test_outliers_are_found_by_each_measure(self):
        records = [make_record(rank, pin_ns=1000000 + rank * 50000) for rank in range(40)]
        self.assertEqual(self.get_jobs(records)[0]["outliers"], [])
        records[3] |= {"pin_ns": 80000000}
        records[4] |= {"pin_ns": 80000000, "pool_pin_ns": 79000000}
        records[5] |= {"hits": 10, "misses": 90}
        records[6] |= {"hits": 0, "misses": 3}
        records[7] |= {"fallback_peers": 2}
        for rank in range(20, 32):
            records[rank] |= {"copy_fallbacks": rank}
        outliers = {
            row["measure"]: (row["ranks"], [outlier["rank"] for outlier in row["worst"]])
            for row in self.get_jobs(records)[0]["outliers"]
        }
        expected = {
            "registration_ns": (1, [3]),
            "hit_rate": (1, [5]),
            "fallback_peers": (1, [7]),
            "copy_fallbacks": (12, list(range(31, 21, -1))),
        }
        self.assertEqual(outliers, expected)
        text = run_tool(encode_records(records)).stdout
        self.assertIn(b"rank 5 on node2: hit rate 10.0%, median 90.0%", text)

    def test_fallback_of_all_ranks_is_shown(self):
        records = [make_record(rank, transport="tcp", fallback_peers=2) for rank in range(4)]
        self.assertEqual(self.get_jobs(records)[0]["outliers"], [])
        text = run_tool(encode_records(records)).stdout
        self.assertRegex(text, b"Fallbacks +verbs did not reach 8 peers on other hosts")
        self.assertNotIn(b"Fallbacks", run_tool(encode_records([make_record(0)])).stdout)

    def test_miss_sources_and_advice_are_merged(self):
        source = {"function": "f", "location": "a+0x1", "reason": "evicted", "mapping": "[heap]"}
        source |= {"size": 5000, "misses": 3, "bytes": 15000, "pin_ns": 10}
        advice = {"advice": "Raise it.", "advice_setting": "PINCACHE_MAX_BYTES"}
        records = [
            make_record(0, miss_sources=[source], advice_saved_ns=5, advice_value="1G", **advice),
            make_record(1, advice_saved_ns=7, advice_value="2G", **advice),
            make_record(2, miss_sources=[source | {"size": 6000}]),
            make_record(3, miss_sources=[source | {"location": "a+0x2", "pin_ns": 15}]),
        ]
        (job,) = self.get_jobs(records)
        keys = "location", "size", "misses", "pin_ns", "ranks"
        rows = [[row[key] for key in keys] for row in job["miss_sources"]]
        self.assertEqual(rows, [["a+0x1", 6000, 6, 20, 2], ["a+0x2", 5000, 3, 15, 1]])
        rows = [(row["setting"], row["value"], row["ranks"]) for row in job["advice"]]
        self.assertEqual(rows, [("PINCACHE_MAX_BYTES", "2G", 2)])
        self.assertIn(b"Set PINCACHE_MAX_BYTES to 2G.", run_tool(encode_records(records)).stdout)

    def test_control_characters_stay_text(self):
        name = 'größe"%s\x1b[2J\n\u009b'
        records = [make_record(0, program=name)]
        self.assertEqual(self.get_jobs(records)[0]["program"], name)
        text = run_tool(encode_records(records)).stdout.decode()
        self.assertIn('größe"%s\\x1b[2J\\x0a\\x9b by user1', text)

    def test_sums_saturate(self):
        (job,) = self.get_jobs(make_record(rank, hits=2**63) for rank in range(3))
        self.assertEqual(job["totals"]["hits"], 2**64 - 1)

    def test_input_larger_than_the_read_buffer(self):
        (job,) = self.get_jobs(make_record(rank) for rank in range(20000))
        self.assertEqual((job["ranks"], job["hosts"], job["totals"]["hits"]), (20000, 10000, 1800000))


if __name__ == "__main__":
    unittest.main(verbosity=2)
