"""Beam's Flink job server, as a child that cannot outlive us. Beam's own launcher leaves it running after a kill."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from apache_beam.utils.subprocess_server import JavaJarServer, pick_port

from shardwright.pipelines.runners.job import cause_in
from shardwright.storage.errors import ShardwrightError, UsageError

# Kills its own process group, with any workers in it, when Java ends or when our end of its input closes.
_DIE_WITH_PARENT = '{ "$@"; kill -KILL 0; } </dev/null & read -r _; kill -KILL 0'
# Flink's serialisers look into these, which Java 17 allows only when told to.
_OPENED = ("lang", "lang.reflect", "io", "net", "nio", "time", "util", "util.concurrent", "util.concurrent.atomic")
JAVA_OPTIONS = [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in _OPENED]
_MAIN_CLASS = "org.apache.beam.runners.flink.FlinkJobServerDriver"
_START_SECONDS = 300


def find_java(given: Mapping[str, Any]) -> str:
    java: str = given.get("job_server_java_launcher", "java")
    if not shutil.which(java):
        raise UsageError(f"--runner flink needs Java, and {java} was not found. Install Java 11 or 17.")
    return java


@contextmanager
def job_server(
    given: Mapping[str, Any], java: str, class_path: Sequence[str], master: str, folder: Path, log: Path
) -> Iterator[str]:
    """Gives its address. given: the user's Beam options."""
    port = given.get("job_port") or pick_port(None)[0]
    command = [
        # Java keeps its performance data in /tmp whatever it is told, and leaves them there when it is killed.
        *(java, *JAVA_OPTIONS, f"-Djava.io.tmpdir={folder}", "-XX:-UsePerfData"),
        *given.get("job_server_jvm_properties", ()),
        *("-cp", os.pathsep.join(class_path), _MAIN_CLASS, "--flink-master", master),
        *("--job-host", "127.0.0.1", "--job-port", port, "--artifact-port", given.get("artifact_port", 0)),
        *("--expansion-port", -1, "--artifacts-dir", given.get("artifacts_dir", folder / "artifacts")),
    ]
    with (
        log.open("ab") as output,
        subprocess.Popen(
            ["sh", "-c", _DIE_WITH_PARENT, "sh", *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as server,
    ):
        deadline = time.monotonic() + _START_SECONDS
        while not _listens(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise ShardwrightError(f"Beam's job server did not start: {cause_in(log.read_text(errors='replace'))}")
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def find_jar(given: Mapping[str, Any], flink_version: str) -> str:
    jar: str = given.get("flink_job_server_jar") or JavaJarServer.path_to_beam_jar(
        f":runners:flink:{flink_version}:job-server:shadowJar"
    )
    if "://" not in jar and not os.path.isfile(jar):
        raise UsageError(f"--flink_job_server_jar {jar}: no such file.")
    try:
        return str(JavaJarServer.local_jar(jar, given.get("jar_cache_dir")))
    except (RuntimeError, OSError):
        raise ShardwrightError(
            f"Beam's job server could not be downloaded from {jar}.\n"
            "Fetch it some other way, and give its path after the -- as --flink_job_server_jar."
        ) from None
