#!/usr/bin/env python3
"""Tests pincache-info through its command line. Run it from the build directory."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parents[2]
TOOL = "tools/info/pincache-info"
COMPONENT_DIRECTORY = Path("openmpi/.libs").resolve()
PATH_VARIABLE = "OMPI_MCA_mca_base_component_path"
COMPONENT_PATH = {PATH_VARIABLE: f"{COMPONENT_DIRECTORY}:SYSTEM_DEFAULT"}


def run_tool(*options, wrapper=(), memlock_bytes=None, **variables):
    """Runs the tool under the command `wrapper`, with `variables` as its only settings."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("PINCACHE_", "OMPI_MCA_"))
    }

    def set_memlock_limit():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (memlock_bytes, memlock_bytes))

    return subprocess.run(
        [*wrapper, TOOL, *options],
        env=environment | variables,
        capture_output=True,
        timeout=600,
        preexec_fn=None if memlock_bytes is None else set_memlock_limit,
    )


def get_report(*options, **arguments):
    """Returns the JSON report, with each section indexed by entry name, and the exit status."""
    process = run_tool("--json", *options, **arguments)
    report = json.loads(process.stdout)
    for key, section in report.items():
        if isinstance(section, list):
            report[key] = {entry["name"]: entry for entry in section}
    return report | {"exit": process.returncode}


class InfoToolTest(unittest.TestCase):
    def test_help_version_and_invalid_options(self):
        self.assertIn(b"--check", run_tool("--help").stdout)
        self.assertRegex(run_tool("--version").stdout, rb"^pincache-info \d+\.\d+")
        for argument in "--chekc", "word":
            self.assertEqual(run_tool(argument).returncode, 2)

    def test_text_has_every_section(self):
        process = run_tool()
        self.assertEqual((process.returncode, process.stderr), (0, b""))
        for title in "Transports", "RDMA", "Monitors", "Locked memory", "Open MPI", "MAX_BYTES":
            self.assertIn(title, process.stdout.decode())

    def test_settings_have_value_and_origin(self):
        settings = get_report(
            PINCACHE_MAX_BYTES=" 512m ",
            PINCACHE_MAX_ENTRIES="1",
            OMPI_MCA_rcache_pincache_max_entries="2",
        )["settings"]
        for name, value, origin in (
            ("MAX_BYTES", "512MiB", "environment"),
            ("MAX_ENTRIES", "2", "OMPI_MCA_rcache_pincache_max_entries"),
            ("LEAVE_PINNED", "on", "default"),
        ):
            entry = settings[f"PINCACHE_{name}"]
            self.assertEqual((entry["value"], entry["origin"]), (value, origin))

    def test_invalid_settings_are_faults_and_are_sanitized(self):
        variables = {"PINCACHE_MAX_BYTES": '"\\\033[2J\udcff é', "PINCACHE_TRANSPOR": "tcp"}
        report = get_report("--check", **variables)
        self.assertEqual(report["exit"], 1)
        self.assertIn('"\\?[2J? é', report["settings"]["PINCACHE_MAX_BYTES"]["remedy"])
        self.assertIn("PINCACHE_TRANSPORT?", report["settings"]["PINCACHE_TRANSPOR"]["remedy"])
        process = run_tool(**variables)
        self.assertEqual(process.returncode, 0)
        self.assertNotIn(b"\033", process.stdout + process.stderr)

    def test_control_characters_in_a_valid_value_are_not_printed(self):
        variables = {"PINCACHE_VERBS_EXCLUDE": "a\033[2J\nb\udcff"}
        self.assertIn(b"a?[2J?b?", run_tool(**variables).stdout)
        entry = get_report(**variables)["settings"]["PINCACHE_VERBS_EXCLUDE"]
        self.assertEqual(entry["value"], "a\033[2J\nb?")

    def test_statistics_file_that_cannot_be_written_is_a_fault(self):
        for name, status in ("/nonexistent/stats", "fault"), ("stats-%h", None):
            entry = get_report(PINCACHE_STATS_FILE=name)["settings"]["PINCACHE_STATS_FILE"]
            self.assertEqual(entry.get("status"), status)

    def test_open_mpi_5_needs_the_pmix_component_path(self):
        with tempfile.TemporaryDirectory() as directory:
            mock_program = Path(directory, "ompi_info")
            mock_program.write_text("#!/bin/sh\necho Open MPI v5.0.7\n")
            mock_program.chmod(0o755)
            path = f"{directory}:{os.environ['PATH']}"
            report = get_report(PATH=path, **COMPONENT_PATH)["openmpi"]
        self.assertIn("export PMIX_", report["PMIX_MCA_mca_base_component_path"]["remedy"])

    def test_monitors_that_are_off_are_not_in_use(self):
        monitors = get_report(PINCACHE_USE_HOOKS="off")["monitors"]
        self.assertEqual(monitors["hooks"]["status"], "unused")

    def test_transport_that_cannot_start_is_a_fault(self):
        report = get_report("--check", PINCACHE_TRANSPORT="tcp", PINCACHE_TCP_INCLUDE="nosuch0")
        self.assertEqual((report["exit"], report["transports"]["chosen"]["status"]), (1, "fault"))

    def skip_unless_pinning_works(self):
        pinning = get_report()["pinning"].values()
        if not any(entry["status"] == "ok" for entry in pinning):
            self.skipTest("io_uring cannot pin here")

    def test_check_pins_hits_and_invalidates(self):
        self.skip_unless_pinning_works()
        report = get_report("--check", PINCACHE_TRANSPORT="tcp")
        self.assertEqual(report["exit"], 0, report)
        self.assertEqual([entry["status"] for entry in report["checks"].values()], ["ok"] * 6)
        self.assertRegex(
            report["checks"]["tcp: pinning"]["value"],
            r"^[1-9]\d* pins, 0 refused, [1-9]\d* hits, [1-9]\d* invalidations",
        )

    def test_check_finds_a_stale_cache(self):
        self.skip_unless_pinning_works()
        preload_path = str(Path("tests/tools/.libs/disable_monitors.so").resolve())
        report = get_report("--check", PINCACHE_TRANSPORT="tcp", LD_PRELOAD=preload_path)
        self.assertEqual(report["exit"], 1)
        self.assertIn("stale", report["checks"]["tcp: free, malloc"]["value"])

    def test_check_fails_on_a_low_limit_and_says_how_to_raise_it(self):
        self.skip_unless_pinning_works()
        unprivileged = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
        report = get_report(
            "--check", wrapper=unprivileged, memlock_bytes=1 << 16, PINCACHE_TRANSPORT="tcp"
        )
        self.assertEqual((report["exit"], report["checks"]["tcp: pinning"]["status"]), (1, "fault"))
        limit = report["locked_memory"]["ulimit -l"]
        self.assertIn("64 KiB", limit["value"])
        for context in "limits.conf", "systemd", "Slurm", "Docker":
            self.assertIn(context, limit["remedy"])

    def test_ports_are_listed_and_checked_in_the_guest(self):
        guest = SOURCE_DIRECTORY / "tests/softroce"
        has_verbs = Path("libpincache-verbs.la").exists()
        if not has_verbs or subprocess.run([guest, "--probe"]).returncode:
            self.skipTest("no emulated guest, or built without verbs")
        report = get_report("--check", wrapper=[guest], PINCACHE_VERBS_EXCLUDE="rxe1")
        self.assertEqual((report["exit"], report["transports"]["chosen"]["value"]), (0, "verbs"))
        self.assertIn("192.0.2.1", report["ports"]["rxe0:1"]["value"])
        self.assertEqual(report["ports"]["rxe1:1"]["status"], "unused")
        self.assertEqual(report["checks"]["rxe0:1: pinning"]["status"], "ok")


@unittest.skipUnless(
    (COMPONENT_DIRECTORY / "mca_btl_pincache.so").exists(), "built without Open MPI"
)
class OpenMpiSectionTest(unittest.TestCase):
    def test_components_are_found_only_on_the_component_path(self):
        found = get_report(**COMPONENT_PATH)["openmpi"]
        missing = get_report(**{PATH_VARIABLE: "/nonexistent:SYSTEM_DEFAULT"})["openmpi"]
        for name in "mca_btl_pincache", "mca_osc_pincache", "mca_rcache_pincache":
            self.assertEqual(found[name]["status"], "ok")
            self.assertNotEqual(missing[name]["status"], "ok")
        self.assertEqual(missing[PATH_VARIABLE]["status"], "fault")

    def test_parameter_file_is_an_origin(self):
        with tempfile.TemporaryDirectory() as home:
            Path(home, ".openmpi").mkdir()
            Path(home, ".openmpi/mca-params.conf").write_text(
                "rcache_pincache_max_bytes = 3G\nbtl_pincache_tcp_exclude = fd00::/8\n"
                "\n# btl_pincache_gone = 1\n#\n  btl_pincache_timout=5\nmpi_leave_pinned = 0\n"
            )
            report = get_report(HOME=home, **COMPONENT_PATH)
            variables = {"PINCACHE_MAX_BYTES": "1G", "PINCACHE_LEAVE_PINNED": "on"}
            overridden = get_report(HOME=home, **variables, **COMPONENT_PATH)["settings"]
        self.assertEqual(overridden["PINCACHE_MAX_BYTES"]["value"], "1GiB")
        self.assertEqual(overridden["PINCACHE_LEAVE_PINNED"]["value"], "on")
        settings = report["settings"]
        self.assertEqual(settings["PINCACHE_MAX_BYTES"]["value"], "3GiB")
        self.assertIn("mca-params.conf", settings["PINCACHE_MAX_BYTES"]["origin"])
        self.assertEqual(settings["PINCACHE_TCP_EXCLUDE"]["value"], "fd00::/8")
        self.assertEqual(settings["PINCACHE_LEAVE_PINNED"]["value"], "off")
        self.assertIn("mpi_leave_pinned", settings["PINCACHE_LEAVE_PINNED"]["origin"])
        self.assertEqual(report["openmpi"]["btl_pincache_timout"]["status"], "fault")
        self.assertEqual(report["faults"], 1)

    def test_path_without_the_default_components_is_a_fault(self):
        path = get_report(**{PATH_VARIABLE: str(COMPONENT_DIRECTORY)})["openmpi"][PATH_VARIABLE]
        self.assertEqual(path["status"], "fault")
        self.assertIn("SYSTEM_DEFAULT", path["remedy"])

    def test_parameters_that_exclude_pincache_cause_warnings(self):
        excluding = {"pml": "ucx", "btl": "self,tcp", "osc": "rdma", "btl_pincache_rcache": "grdma"}
        allowing = {"pml": "ob1", "btl": "^tcp", "osc": "^ucx", "btl_pincache_rcache": "pincache"}
        for parameters, status in (excluding, "warning"), (allowing, None):
            variables = {f"OMPI_MCA_{name}": value for name, value in parameters.items()}
            variables["OMPI_MCA_rcache_pincache_max_byts"] = "1"
            report = get_report(**variables, **COMPONENT_PATH)["openmpi"]
            self.assertEqual([report[name].get("status") for name in parameters], [status] * 4)
            self.assertEqual(report["rcache_pincache_max_byts"]["status"], "fault")
            self.assertIn("MAX_BYTES?", report["rcache_pincache_max_byts"]["remedy"])


if __name__ == "__main__":
    result = unittest.main(exit=False, verbosity=2).result
    sys.exit(1 if not result.wasSuccessful() else 77 if result.skipped else 0)
