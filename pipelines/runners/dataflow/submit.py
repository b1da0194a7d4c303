"""A job on Google Cloud Dataflow."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.runners import PipelineState

from shardwright.pipelines.progress import shown_progress
from shardwright.pipelines.runners.job import Job
from shardwright.pipelines.runners.wheel import write_wheel
from shardwright.pipelines.terminal import say
from shardwright.storage import paths
from shardwright.storage.errors import ShardwrightError, UsageError

_NEEDED = {"project": "PROJECT", "region": "REGION", "temp_location": "gs://BUCKET/FOLDER"}
_SLOWEST_POLL_SECONDS = 10
# The reason for a failure can be listed some time after the failure.
_REASON_SECONDS = 50


class DataflowJob(Job):
    def check_options(self) -> None:
        # Left to itself, Beam would ask gcloud for a region and create a bucket.
        if missing := [f"--{name}={value}" for name, value in _NEEDED.items() if not self.given.get(name)]:
            raise UsageError(f"--runner dataflow needs, after a lone --: {' '.join(missing)}")
        if not (place := self.given["temp_location"]).startswith("gs://") or "/" not in place[5:]:
            raise UsageError(f"--temp_location {place}: give a folder in a bucket, as gs://BUCKET/FOLDER.")
        if self.given.get("dry_run"):
            self.early_status = "planned"
        elif self.given.keys() & {"template_location", "no_wait_until_finish"}:
            self.early_status = "submitted"
        self._is_submitting = False

    def check_locations(self, locations: Sequence[str]) -> None:
        for location in locations:
            if not paths.is_remote(paths.normalise(location)):
                raise UsageError(
                    f"{location} is on this machine, where Dataflow's workers cannot reach it. "
                    "Use gs:// for the inputs, --images, --previous and OUT."
                )
            if paths.normalise(location).startswith("s3://") and not self.given.get("sdk_container_image"):
                raise UsageError(
                    f"{location} is on S3. Dataflow's workers have no AWS credentials, and Beam cannot pass them any.\n"
                    "Use gs://, or give --sdk_container_image after the --, with an image that finds credentials "
                    "by itself (docs/clusters.md)."
                )

    def set_up(self, services: ExitStack, folder: Path) -> dict[str, Any]:
        try:
            import_module("apache_beam.runners.dataflow.internal.apiclient")
        except ImportError:
            raise UsageError(
                "--runner dataflow needs Beam's Google Cloud libraries: pip install 'apache-beam[gcp]'. "
                "run_dataflow.sh does that for you."
            ) from None
        if "sdk_container_image" not in self.given:
            # Added to any packages of the user's own.
            self.flags.append(f"--extra_package={write_wheel(str(folder))}")
        return {
            "job_name": f"shardwright-{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}",
            "num_workers": self.workers,
            "max_num_workers": self.workers,
        }

    def submit(self, pipeline: beam.Pipeline) -> None:
        self._is_submitting = True
        try:
            super().submit(pipeline)
        except Exception:
            self._is_submitting = False
            raise
        if self.given.get("dry_run"):
            self.name = "nothing, as --dry_run asks"
        elif template := self.given.get("template_location"):
            self.name = f"the template {template}"
        else:
            self.name = self.result.job_id()
            say(f"Dataflow job: {self._page()}")

    def _page(self) -> str:
        region, project = self.given["region"], self.given["project"]
        return f"https://console.cloud.google.com/dataflow/jobs/{region}/{self.name}?project={project}"

    def follow(self, input_bytes: int) -> None:
        """Beam's own wait would give no counters on the way, and only one of the job's errors."""
        counters: dict[str, int] = {}
        with shown_progress(lambda counter: counters.get(counter, 0), input_bytes):
            for _ in _polls():
                state = self.result.state
                counters.update(self.counters())
                if PipelineState.is_terminal(state):
                    break
        if state == PipelineState.FAILED:
            raise RuntimeError(self._reasons())
        if state != PipelineState.DONE:
            raise ShardwrightError(f"The job was {state.lower()} from elsewhere: {self._page()}")

    def _reasons(self) -> str:
        deadline = time.monotonic() + _REASON_SECONDS
        for _ in _polls():
            if (errors := list(self._errors())) or time.monotonic() > deadline:
                break
        return "\n".join(errors)

    def _errors(self) -> Iterator[str]:
        page = None
        while page != "":
            messages, page = self.runner.dataflow_client.list_messages(
                self.name, page_token=page, minimum_importance="JOB_MESSAGE_ERROR"
            )
            yield from (message.message_text for message in messages)

    def cancel(self) -> None:
        if self.result is None and self._is_submitting:
            raise InterruptedError("it was being submitted")
        if self.result is not None and not PipelineState.is_terminal(self.result.state):
            self.result.cancel()
            say(f"Cancelled {self.name}. Its workers take a few minutes to stop.")

    def advice(self) -> str:
        return super().advice() + f"\n{self._page()}" if self.name else "Nothing was submitted."


def _polls() -> Iterator[None]:
    pause = 0.25
    while True:
        yield
        time.sleep(pause)
        pause = min(pause * 1.5, _SLOWEST_POLL_SECONDS)
