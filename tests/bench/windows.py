#!/usr/bin/env python3
"""Times MPI windows between two hosts, alternating pincache and Open MPI's own components.

Run it through windows.sh in the build directory. Over tcp, the references are osc/pt2pt and
osc/rdma on btl/tcp. In the emulated guest, the reference is osc/ucx. A ratio is the median time of
the faster reference divided by pincache's. The spread is half the interquartile range.
"""
import argparse
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass

sys.dont_write_bytecode = True  # keeps __pycache__ out of the source directory
from mpi import KIB, LAUNCH, MIB, Times, format_summary, make_rows

IS_GUEST = "SOFTROCE_GUEST" in os.environ
CALLS = ("put", "get", "accumulate")
SIZES = [8, KIB, 16 * KIB, 128 * KIB, MIB] + ([] if IS_GUEST else [8 * MIB, 64 * MIB])


@dataclass
class Variant:
    name: str
    command: list[str]  # the launcher and its options
    program: str
    environment: dict[str, str]


def get_targets() -> dict[str, float | None]:
    """Returns each row's minimum ratio."""
    rows = {"fetchadd:8": 2, "puts:8": 2, "accumulates:8": 2, "gets:8": 1, "puts:1024": 1}
    for call in CALLS:
        rows |= make_rows(f"column-{call}", [700 * 8, 128 * KIB], 1.2)
        rows |= make_rows(f"blocks-{call}", [128 * KIB], 1.2)
    for call in CALLS:
        rows |= make_rows(call, SIZES, 1)
    rows |= {"lock-put:8": 1, "fence-put:8": 1, "start-put:8": 1}
    return dict.fromkeys(rows, 1) if IS_GUEST else rows


def make_variant(osc: str, btl: str, **environment: str) -> Variant:
    return Variant(f"osc/{osc}", [str(LAUNCH)], "tests/bench/windows-bench",
                   {"OMPI_MCA_osc": osc, "TEST_BTL": f"self,{btl}", **environment})


def make_ucx_variant(prefix: str | None) -> Variant:
    """Uses the Open MPI under `prefix`, or else this one. Its two ranks share one host name."""
    options = ["--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices",
               "any", "--mca", "btl", "self", "--mca", "osc", "ucx", "--mca", "mpi_yield_when_idle",
               "0", "--oversubscribe", "--bind-to", "none"]
    return Variant("osc/ucx", [f"{prefix}/bin/mpirun" if prefix else "mpirun", *options],
                   "tests/bench/windows-bench-ucx" if prefix else "tests/bench/windows-bench",
                   {"UCX_TLS": "rc_verbs,ud_verbs,self", "UCX_NET_DEVICES": "rxe0:1",
                    "UCX_IB_GID_INDEX": "1"})


def run_job(variant: Variant, rows: list[str]) -> Times:
    """Returns the times of the rows that completed. Each rank is bound to one core."""
    cores = sorted(os.sched_getaffinity(0))
    command = [os.path.abspath(variant.program), *rows]
    job = subprocess.run(
        [*variant.command, "-n", "1", "taskset", "-c", str(cores[0]), *command, ":",
         "-n", "1", "taskset", "-c", str(cores[-1]), *command],
        env={**os.environ, "OMPI_MCA_mpi_yield_when_idle": "0", **variant.environment},
        stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    fields = map(str.split, job.stdout.splitlines())
    times = {line[0]: float(line[1]) for line in fields if len(line) == 2 and line[0] in rows}
    if job.returncode != 0:
        reason = next((line for line in job.stderr.splitlines()
                       if "MPI_ERR" in line or "windows-bench:" in line), job.stderr[-500:])
        message = f"{variant.name} failed after {len(times)} rows: {reason}"
        if variant.name == "osc/pincache":
            sys.exit(message)
        print(message)
    return times


def print_table(targets: dict[str, float | None], runs: dict[str, list[Times]]) -> None:
    print(f"{'µs':26}" + "".join(f"{name:>13}{'':6}" for name in runs) + f"{'ratio':>8}{'target':>8}")
    for row, target in targets.items():
        columns = [[run[row] for run in variant_runs if row in run] for variant_runs in runs.values()]
        line = f"{row:26}" + "".join(format_summary(times) if len(times) > 1 else f"{'-':>13}{'':6}"
                                     for times in columns)
        references = [statistics.median(times) for times in columns[1:] if times]
        if references:
            ratio = min(references) / statistics.median(columns[0])
            line += f"{ratio:8.2f}"
            if target:
                line += f"{target:8.2f}{'  missed' if ratio < target else ''}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-r", "--runs", type=int, default=3 if IS_GUEST else 7,
                        help="number of jobs per component")
    parser.add_argument("--ucx-mpi", metavar="PREFIX",
                        help="the Open MPI that tests/bench/windows-bench-ucx was built with")
    parser.add_argument("rows", nargs="*",
                        help="rows such as put:4096; windows.c lists the kinds")
    arguments = parser.parse_args()
    if arguments.runs < 2:
        parser.error(f"--runs is {arguments.runs}, but computing a spread needs at least 2")
    targets = get_targets()
    if arguments.rows:
        targets = {row: targets.get(row) for row in arguments.rows}
    if IS_GUEST:
        variants = [make_variant("pincache", "pincache"), make_ucx_variant(arguments.ucx_mpi)]
    else:
        variants = [make_variant("pincache", "pincache"), make_variant("pt2pt", "tcp"),
                    make_variant("rdma", "tcp")]

    print(f"MPI windows between two hosts over {'Soft-RoCE' if IS_GUEST else 'tcp'}, "
          f"{arguments.runs} runs each", flush=True)
    runs: dict[str, list[Times]] = {variant.name: [] for variant in variants}
    for run in range(arguments.runs):
        for variant in reversed(variants) if run % 2 else variants:
            if run == 0 or runs[variant.name][0]:  # otherwise this Open MPI cannot use it
                runs[variant.name].append(run_job(variant, list(targets)))
    print_table(targets, runs)


if __name__ == "__main__":
    main()
