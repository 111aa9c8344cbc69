#!/usr/bin/env python3
"""Times MPI over pincache's tcp transport and over Open MPI's btl/tcp, alternating the two.

Run it in the build directory. A ratio is btl/tcp's time divided by pincache's, as the median over
the pairs of runs. The spread is half the interquartile range, relative to the median.
"""
import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20
MIN_RATIO = 0.95
MAX_SEND_DELAY_US = 1000
LAUNCH = Path(__file__).resolve().parent.parent / "mpi" / "launch"
HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
CONGESTION_CONTROL = Path("/proc/sys/net/ipv4/tcp_congestion_control")
BTLS = ("pincache", "tcp")

Times = dict[str, float]


@dataclass
class Group:
    rank_count: int
    rows: dict[str, float | None]  # row name -> target ratio, or None


def make_rows(kind: str, sizes: list[int], target: float | None) -> dict[str, float | None]:
    return {f"{kind}:{size}": target for size in sizes}


SIZES = [0, 100, 1000, 10000, 30000, 64 * KIB, 100000, 128 * KIB, 300000, MIB, 3000000, 16 * MIB,
         64 * MIB]
GROUPS = {
    "targets": Group(2, {"latency:8": 1.2, "socket:32": None, "stream:8": 2, "blocking:8": 2,
                         "stream:4096": 1.5, "blocking:3000": 1.5, "latency:200000": 1.1,
                         f"stream:{4 * MIB}": 1, "hold:16": None, "hold:200": None}),
    "latency": Group(2, make_rows("latency", SIZES, MIN_RATIO)),
    "stream": Group(2, make_rows("stream", SIZES, MIN_RATIO)),
    "varied": Group(2, {**make_rows("blocking", [30000, 300000, 3000000], MIN_RATIO),
                        **make_rows("halo", [100, 20000, 200000, 2000000], MIN_RATIO)}),
    "crowded": Group(4, {**make_rows("latency", [8, 200000], MIN_RATIO),
                         **make_rows("stream", [8, 4096, 4 * MIB], MIN_RATIO),
                         **make_rows("alltoall", [400, 400000], MIN_RATIO),
                         **make_rows("allreduce", [8, MIB], MIN_RATIO)}),
    "hpcc": Group(4, {"hpcc": MIN_RATIO}),
    "wide": Group(2, {"contact": None, **make_rows("strided", [4096, MIB, 16 * MIB], None),
                      **make_rows("put", [8, 4 * MIB], None),
                      **make_rows("get", [8, 4 * MIB], None),
                      **make_rows("puts", [8, 32 * KIB], None), "fetchadd:8": None,
                      "init": None, "finalize": None}),
}


def launch_job(btl: str, rank_count: int, command: list[str], directory: str,
               use_reno: bool) -> str:
    """Returns the job's output. Two ranks are bound to one core each; more share two cores."""
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))[:2]]
    arguments: list[str] = []
    if use_reno:  # the setting affects only the job's network namespace
        command = ["sh", "-c", f'echo reno >{CONGESTION_CONTROL} && exec "$@"', "sh", *command]
    for rank in range(rank_count):
        cpu_list = cores[rank % len(cores)] if rank_count == 2 else ",".join(cores)
        arguments += [":", "-n", "1", "taskset", "-c", cpu_list, *command]
    environment = {
        **os.environ,
        "TEST_BUILD": os.getcwd(),
        "TEST_BTL": f"self,{btl}",
        "PINCACHE_TRANSPORT": "tcp",
        "OMPI_MCA_mpi_yield_when_idle": str(int(rank_count > len(cores))),
        # In Open MPI 4.1, btl/tcp cannot carry osc/rdma.
        "OMPI_MCA_osc": "pincache" if btl == "pincache" else "rdma,pt2pt",
    }
    return subprocess.run([str(LAUNCH), *arguments[1:]], env=environment, cwd=directory,
                          check=True, stdout=subprocess.PIPE, text=True).stdout


def run_once(btl: str, group: Group, use_reno: bool) -> Times:
    with tempfile.TemporaryDirectory() as directory:
        if "hpcc" in group.rows:
            Path(directory, "hpccinf.txt").write_text(HPCC_INPUT.read_text())
            start = time.monotonic()
            launch_job(btl, group.rank_count, ["hpcc"], directory, use_reno)
            elapsed = time.monotonic() - start
            if "Success=1" not in Path(directory, "hpccoutf.txt").read_text():
                sys.exit(f"hpcc failed over {btl}")
            return {"hpcc": elapsed * 1e6}
        rows = [row for row in group.rows if row not in ("init", "finalize")]
        program = os.path.abspath("tests/bench/mpi-bench")
        output = launch_job(btl, group.rank_count, [program, *rows], directory, use_reno)
    return {row: float(value) for row, value in map(str.split, output.splitlines())}


def format_summary(values: list[float]) -> str:
    lower_quartile, median, upper_quartile = statistics.quantiles(values, n=4, method="inclusive")
    return f"{median:13.2f} ±{50 * (upper_quartile - lower_quartile) / median:3.0f}%"


def report_group(name: str, group: Group, run_count: int, use_reno: bool) -> None:
    times: dict[str, list[Times]] = {btl: [] for btl in BTLS}
    for run in range(run_count):
        for btl in BTLS if run % 2 else reversed(BTLS):
            times[btl].append(run_once(btl, group, use_reno))
    print(f"\n{f'{name}, {group.rank_count} ranks (µs)':26}{'pincache':>13}{'btl/tcp':>19}"
          f"{'ratio':>14}{'target':>8}")
    for row, target in group.rows.items():
        pincache_times, tcp_times = ([run[row] for run in times[btl]] for btl in BTLS)
        ratio = statistics.median(b / a for a, b in zip(pincache_times, tcp_times))
        target_text = f"{target:8.2f}{'  missed' if ratio < target else ''}" if target else ""
        if row.startswith("hold:"):
            is_missed = statistics.median(pincache_times) > MAX_SEND_DELAY_US
            target_text = f"{MAX_SEND_DELAY_US:5} µs{'  missed' if is_missed else ''}"
        print(f"{row:26}{format_summary(pincache_times)}{format_summary(tcp_times)}"
              f"{ratio:8.2f}{target_text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-r", "--runs", type=int, default=7, help="number of jobs per BTL")
    parser.add_argument("--reno", action="store_true",
                        help="give btl/tcp the congestion control that pincache picks on loopback; "
                             "needs root")
    parser.add_argument("selection", nargs="*", default=list(GROUPS),
                        help=f"groups ({', '.join(GROUPS)}), or rows such as latency:5000")
    arguments = parser.parse_args()
    if arguments.runs < 2:
        parser.error(f"--runs is {arguments.runs}, but computing a spread needs at least 2")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"MPI over loopback, {processor[1] if processor else 'unknown processor'}, "
          f"{arguments.runs} runs each, "
          f"btl/tcp with {'reno' if arguments.reno else CONGESTION_CONTROL.read_text().strip()}")
    for name in arguments.selection:
        if name in GROUPS:
            report_group(name, GROUPS[name], arguments.runs, arguments.reno)
    rows = [row for row in arguments.selection if row not in GROUPS]
    if rows:
        report_group("chosen", Group(2, dict.fromkeys(rows)), arguments.runs, arguments.reno)


if __name__ == "__main__":
    main()
