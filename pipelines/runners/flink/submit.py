"""A job on Flink: embedded in Beam's job server, or on a cluster. Workers are plain processes, with no Docker."""

import os
import shlex
import sys
import tempfile
import time
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from apache_beam.options.pipeline_options import FlinkRunnerOptions
from apache_beam.runners.portability.flink_runner import MAGIC_HOST_NAMES, FlinkRunner
from apache_beam.utils.subprocess_server import pick_port

from shardwright.pipelines.local import cores
from shardwright.pipelines.runners.flink.job_server import find_jar, find_java, job_server
from shardwright.pipelines.runners.flink.loopback_jar import UnknownServerCode, write_loopback_jar
from shardwright.pipelines.runners.flink.rest import ENDED, FlinkRest, FlinkUnreachable
from shardwright.pipelines.runners.job import Job, cause_in
from shardwright.pipelines.terminal import say
from shardwright.storage.errors import DataError, ShardwrightError, UsageError
from shardwright.transforms.failures import marked_error

WORKER_COMMAND = "shardwright-worker"
# The last release with a batch engine of its own for Beam; 2.x keeps grouped rows in streaming state.
_EMBEDDED_VERSION = "1.20"
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_NO_WORKER = "Cannot run program"
_ADVICE = {
    _NO_WORKER: f"Install Shardwright on each TaskManager's machine, and name its {WORKER_COMMAND} after the -- with "
    "--environment_option=process_command=PATH.",
    "Insufficient number of network buffers": "Start the TaskManagers with "
    "`taskmanager.network.sort-shuffle.min-buffers: 64` in their configuration, or with more network memory.",
    "is no longer reachable": "Run the same command again; finished shards are kept. "
    "With a `restart-strategy.type` in the cluster's configuration, a job outlives a TaskManager.",
}
_CANCEL_SECONDS = 60
_LINE_SECONDS = 5


class FlinkJob(Job):
    def check_options(self) -> None:
        self.refuse_options("no_wait_until_finish", "output_executable_path", "flink_submit_uber_jar")
        master = self.given.get("flink_master", MAGIC_HOST_NAMES[0])
        self._is_embedded = master in MAGIC_HOST_NAMES
        if "job_endpoint" in self.given and not self.uses_running_job_server:
            raise UsageError("--job_endpoint: give the HOST:PORT of a job server that is running, or leave it out.")
        if "flink_conf_dir" in self._named and self._is_embedded:
            self.refuse_open_ports("With a --flink_conf_dir of your own, the embedded Flink may open ports")
        if "job_endpoint" in self.given and self._is_embedded:
            raise UsageError("With --job_endpoint, also give --flink_master: the cluster that this job server uses.")
        self._rest_port = pick_port(None)[0]
        address = f"127.0.0.1:{self._rest_port}" if self._is_embedded else master
        self._flink = FlinkRest(FlinkRunner.add_http_scheme(address))
        self._log: Path | None = None
        self._earlier_job_id: object = None
        self._last_line, self._last_said = "", 0.0

    def set_up(self, services: ExitStack, folder: Path) -> dict[str, Any]:
        self.name = self.given.get("job_name") or f"shardwright-{os.urandom(4).hex()}"
        options = self._embedded_options(folder) if self._is_embedded else self._cluster_options()
        if "job_endpoint" not in self.given:
            self._log = folder / "job-server.log"
            master = "[local]" if self._is_embedded else self._flink.url
            version = self.given.get("flink_version", options["flink_version"])
            java, jars = find_java(self.given), self._class_path(find_jar(self.given, version), folder)
            server = job_server(self.given, java, jars, master, folder, self._log)
            options["job_endpoint"] = services.enter_context(server)
        if self.given.get("environment_type", "PROCESS") == "PROCESS":
            options["environment_type"] = "PROCESS"
            if not self.given.keys() & {"environment_options", "environment_config"}:
                options["environment_options"] = f"process_command={self._worker_command(folder)}"
        if options["flink_version"].startswith("1."):
            # With shuffles on disk, a job can do with the slots that are left, and a retry redoes only what was lost.
            options["execution_mode_for_batch"] = "BATCH"
        # Keeps workers from one stage to the next, where Beam's jar is on Flink's own class path.
        return options | {"job_name": self.name, "environment_cache_millis": 10_000}

    def _class_path(self, beam_jar: str, folder: Path) -> list[str]:
        try:
            write_loopback_jar(beam_jar, correction := folder / "loopback.jar")
        except zipfile.BadZipFile:
            raise UsageError(f"{beam_jar} is not a whole jar. Remove it, and fetch Beam's job server again.") from None
        except UnknownServerCode:
            self.refuse_open_ports(f"{beam_jar} is not a job server that Shardwright knows, so it may open ports")
            return [beam_jar]
        if not self._is_embedded and "files_to_stage" in self.given:
            self.refuse_open_ports("--files_to_stage replaces the job's jars, so the job may open ports")
        if not self._is_embedded and self._flink.setting("classloader.resolve-order") == "parent-first":
            self.refuse_open_ports(f"{self._flink.url} loads classes parent-first, so the job may open ports")
        return [str(correction), beam_jar]

    def _embedded_options(self, folder: Path) -> dict[str, Any]:
        workers = max(self.given.get("parallelism", self.workers or cores()), 1)
        configuration = {
            "rest.bind-port": self._rest_port,
            **dict.fromkeys(("rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"), "127.0.0.1"),
            # Flink's defaults for an embedded cluster are for a single slot.
            "taskmanager.memory.managed.size": f"{128 * workers}m",
            **dict.fromkeys(("taskmanager.memory.network.min", "taskmanager.memory.network.max"), f"{64 * workers}m"),
            "taskmanager.network.sort-shuffle.min-buffers": 64,
        }
        (folder / "config.yaml").write_text("".join(f"{key}: {value}\n" for key, value in configuration.items()))
        return {
            "flink_version": self.given.get("flink_version", _EMBEDDED_VERSION),
            "flink_master": "[local]",
            "flink_conf_dir": folder,
            "parallelism": workers,
            "sdk_worker_parallelism": workers,
        }

    def _cluster_options(self) -> dict[str, Any]:
        version, managers = self._flink.version(), self._flink.task_managers()
        if version not in FlinkRunnerOptions.PUBLISHED_FLINK_VERSIONS:
            supported = ", ".join(FlinkRunnerOptions.PUBLISHED_FLINK_VERSIONS)
            raise UsageError(f"{self._flink.url} runs Flink {version}, and this Beam supports only {supported}.")
        existing = self._flink.find_job(str(self.name))
        if existing and existing["state"] not in ENDED:
            raise UsageError(f"{self._flink.url} is running a job named {self.name}. Choose another --job_name.")
        self._earlier_job_id = existing and existing["jid"]
        say(f"Flink job {self.name}: {self._flink.url}")
        return {
            "flink_version": version,
            # On Kubernetes and YARN there may be no TaskManager until a job asks for some.
            "parallelism": self.workers or sum(manager["freeSlots"] for manager in managers) or None,
            "sdk_worker_parallelism": max((manager["slotsNumber"] for manager in managers), default=0),
        }

    def _worker_command(self, folder: Path) -> str:
        """This very Python if Flink is on this machine."""
        if urlsplit(self._flink.url).hostname not in _THIS_MACHINE:
            return WORKER_COMMAND
        script = folder / WORKER_COMMAND
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m shardwright.pipelines.worker "$@"\n')
        # Flink may run as another user.
        script.chmod(0o755)
        folder.chmod(0o711)
        return str(script)

    def _own_job(self) -> dict[str, Any] | None:
        """Until ours arrives, the latest job of its name may be an earlier one."""
        job = self._flink.find_job(str(self.name))
        return job if job and job["jid"] != self._earlier_job_id else None

    def watch(self) -> None:
        # An embedded cluster answers only while the job runs, and a real one may be changing its leader.
        with suppress(FlinkUnreachable):
            if job := self._own_job():
                self._show(job)
                for report in self._flink.errors(job["jid"])[:1]:
                    # Flink would try these again, to no end.
                    if isinstance(error := marked_error(report), DataError | UsageError):
                        raise error
                    if _NO_WORKER in report:
                        raise RuntimeError(report)

    def _show(self, job: dict[str, Any]) -> None:
        """The job server gives Beam's counters only when the job has ended."""
        line = f"Flink: {job['tasks']['finished']:,} of {job['tasks']['total']:,} tasks done"
        if job["tasks"]["total"] and line != self._last_line and time.monotonic() > self._last_said + _LINE_SECONDS:
            say(line)
            self._last_line, self._last_said = line, time.monotonic()

    def cancel(self) -> None:
        """An embedded cluster ends with the job server. Any other would go on, even if the job server is told."""
        if self._is_embedded or self.result is None:
            return
        deadline = time.monotonic() + _CANCEL_SECONDS
        while time.monotonic() < deadline:
            job = self._own_job()
            if job["state"] in ENDED if job else not self._is_submitting():
                return
            if job:
                with suppress(FlinkUnreachable):
                    self._flink.cancel(job["jid"])
            time.sleep(0.5)
        raise TimeoutError(f"Flink did not stop it in {_CANCEL_SECONDS} seconds")

    def _is_submitting(self) -> bool:
        with suppress(Exception):
            return self.result.state in ("STARTING", "RUNNING")
        return False

    def explain(self, report: str) -> ShardwrightError:
        for line in reversed(report.splitlines()):
            for symptom, advice in _ADVICE.items():
                if symptom in line:
                    return ShardwrightError(f"The job failed: {cause_in(line)}\n{advice}")
        return super().explain(report)

    def advice(self) -> str:
        if self._log is None or not self._log.exists():
            return super().advice()
        # Beside the scratch folder, which is about to go.
        with tempfile.NamedTemporaryFile(
            prefix="shardwright-flink-", suffix=".log", dir=self._log.parents[1], delete=False
        ) as kept:
            kept.write(self._log.read_bytes())
        return f"{super().advice()}\nThe job server's log: {kept.name}"
