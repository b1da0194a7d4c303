"""One job on any Beam runner. Flink and Dataflow refine this."""

import re
import tempfile
import threading
from collections import Counter as Totals
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal

import apache_beam as beam
from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability.portable_runner import PortableRunner

from shardwright.pipelines.runners import beam_options
from shardwright.pipelines.runners.local import own_process
from shardwright.pipelines.scratch import scratch_folder
from shardwright.pipelines.terminal import say
from shardwright.storage.errors import ShardwrightError, UsageError
from shardwright.transforms.map_work import METRICS_NAMESPACE

_WATCH_SECONDS = 1.0
_CAUSE = re.compile(r"\b(?=(\w*(?:Error|Exception): .+))")
_LONGEST_CAUSE = 600


class Job:
    #: The runner's name for the job, once it is known.
    name: str | None = None
    #: The build's status, if the launcher does not wait for the job.
    early_status: Literal["planned", "submitted"] | None = None

    def __init__(self, runner: Any, flags: Sequence[str], workers: int | None, *, allow_open_ports: bool) -> None:
        """Checks what can be checked at no cost."""
        self.runner, self.workers, self._allow_open_ports = runner, workers, allow_open_ports
        self.result: Any = None
        self.unknown_flags = beam_options.check_flags(flags)
        if not isinstance(runner, PortableRunner):
            beam_options.refuse_unknown(self.unknown_flags)
        self.flags = list(flags)
        self._named = {beam_options.flag_name(flag).removeprefix("--") for flag in flags}
        options = PipelineOptions(self.flags)
        changed = options.get_all_options(drop_default=True)
        #: What the user set, by Beam's names.
        self.given: dict[str, Any] = {
            name: value for name, value in options.get_all_options().items() if name in changed or name in self._named
        }
        self.check_options()

    def check_options(self) -> None:
        self.refuse_options("no_wait_until_finish", "output_executable_path")
        if self.workers and type(self.runner).__name__ != "FnApiRunner":
            raise UsageError(f"--workers does not apply to {type(self.runner).__name__}. Use its own option after --.")
        if not self._is_closed():
            self.refuse_open_ports(f"As it is set up here, Beam's {type(self.runner).__name__} opens ports")

    def _is_closed(self) -> bool:
        """Whether the runner is known to start nothing here that listens beyond loopback."""
        if isinstance(self.runner, PortableRunner):
            return self.uses_running_job_server
        if type(self.runner).__name__ == "FnApiRunner":
            in_memory = self.given.get("direct_running_mode", "in_memory") == "in_memory"
            return in_memory and not self.given.get("direct_embed_docker_python")
        return type(self.runner).__name__ == "BundleBasedDirectRunner"

    @property
    def uses_running_job_server(self) -> bool:
        """With an empty endpoint, or "embed", Beam starts a server of its own."""
        return self.given.get("job_endpoint") not in (None, "", "embed")

    def refuse_open_ports(self, cause: str) -> None:
        if not self._allow_open_ports:
            raise UsageError(
                f"{cause} that other hosts can connect to, and whoever does can run programs there.\n"
                "If a firewall or a private network blocks them, add --allow-open-ports before any lone --."
            )

    def refuse_options(self, *names: str) -> None:
        for name in self.given.keys() & names:
            raise UsageError(f"--{name} cannot be used here: the build has to follow its job to the end.")

    def check_locations(self, locations: Sequence[str]) -> None:
        """Refuse those that the workers cannot reach."""

    def set_up(self, services: ExitStack, folder: Path) -> dict[str, Any]:
        """Start what the job needs, and give the options that apply unless the user set them. folder: for scratch."""
        return {"direct_num_workers": self.workers}

    def new_pipeline(self, services: ExitStack) -> beam.Pipeline:
        folder = services.enter_context(scratch_folder())
        if own_process.is_ours:
            # Beam makes temporary folders too, which a kill would leave behind.
            services.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
            tempfile.tempdir = folder
        # As flags, since Beam drops other values for options that only the job server knows.
        flags = [
            f"--{name}={value}"
            for name, value in self.set_up(services, Path(folder)).items()
            if value is not None and name not in self.given.keys() | self._named
        ]
        # Beam would run pip freeze and hand the list to the runner, with any passwords in its URLs.
        flags.append("--experiments=disable_logging_submission_environment")
        try:
            options = PipelineOptions([*flags, *self.flags], save_main_session=False)
            pipeline = beam.Pipeline(self.runner, options)
        except ValueError as error:
            raise UsageError(str(error)) from None
        if isinstance(self.runner, PortableRunner):
            self._connect(options)
        return pipeline

    def _connect(self, options: PipelineOptions) -> None:
        """Only a job server knows all of its options. The runner then submits to the one that was asked."""
        server = self.runner.create_job_service(options)
        self.runner.create_job_service = lambda _: server
        if self.unknown_flags:
            described = server.job_service.DescribePipelineOptions(beam_job_api_pb2.DescribePipelineOptionsRequest())
            beam_options.refuse_unknown(self.unknown_flags, [f"--{option.name}" for option in described.options])

    def submit(self, pipeline: beam.Pipeline) -> None:
        self.result = pipeline.run()

    def follow(self, input_bytes: int) -> None:
        """Show progress until the job is done. Raises if it ends in any other way."""
        ended: Future[Any] = Future()

        def wait_for_end() -> None:
            try:
                ended.set_result(self.result.wait_until_finish())
            except Exception as error:
                ended.set_exception(error)

        threading.Thread(target=wait_for_end, daemon=True).start()
        while not wait([ended], _WATCH_SECONDS).done:
            self.watch()
        ended.result()

    def watch(self) -> None:
        """Called now and then while the job runs."""

    def counters(self) -> dict[str, int]:
        """The totals so far. They are only for show, so a runner that cannot give them fails no build."""
        totals = Totals[str]()
        with suppress(Exception):
            for counter in self.result.metrics().query(MetricsFilter().with_namespace(METRICS_NAMESPACE))["counters"]:
                totals[counter.key.metric.name] += counter.committed or counter.attempted or 0
        return totals

    def stop(self) -> bool:
        """Cancel the job unless it has ended. Whether it is now known to write no more."""
        try:
            self.cancel()
        except Exception as error:
            say(f"{self.name or 'The job'} may still be running: it could not be cancelled ({cause_in(repr(error))}).")
            return False
        return True

    def cancel(self) -> None:
        if self.result is not None and not beam.runners.PipelineState.is_terminal(self.result.state):
            self.result.cancel()

    def explain(self, report: str) -> ShardwrightError:
        """The error to raise for a failure that is not one of our own."""
        return ShardwrightError(f"The job failed: {cause_in(report)}\n{self.advice()}")

    def advice(self) -> str:
        return "The runner's logs say more. Finished shards are kept for the next run of the same command."


def cause_in(report: str) -> str:
    """The innermost error of Python and Java traces."""
    causes = _CAUSE.findall(report) or report.strip().splitlines() or ["no reason was given"]
    return str(causes[-1])[:_LONGEST_CAUSE]
