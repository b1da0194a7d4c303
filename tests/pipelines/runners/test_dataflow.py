"""Submission to a stand-in for Dataflow, whose workers are played by running the staged graph."""

import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import zipfile
from datetime import UTC, datetime

import pytest

from shardwright.pipelines import cli
from tests.building import ALL_FORMATS, COMMAND, build, shard_checksums, write_tree
from tests.pictures import jpeg
from tests.pipelines.runners.dataflow_helpers import ROOT, finish_job, run_staged_graph, staged, watching
from tests.pipelines.runners.fake_dataflow import JOB_ID, PLACE, FakeDataflow
from tests.pipelines.runners.inputs import digest, lasting

pytestmark = [pytest.mark.dataflow, pytest.mark.slow]


@pytest.fixture(scope="module")
def birds(cloud, tmp_path_factory):
    folder = write_tree(tmp_path_factory.mktemp("birds"), {"finch": 20, "gull": 10})
    return cloud.copy_in(folder, "gs://bucket/birds")


@pytest.fixture
def service(cloud):
    with FakeDataflow() as server:
        yield server


def arguments(service, source, out, *options, beam=()):
    return ["build", source, "-o", out, *options, "--runner", "dataflow", "--", *PLACE, *service.options, *beam]


def test_the_staged_graph_builds_the_bytes_of_the_direct_runner(cloud, service, birds):
    command = arguments(service, birds, "gs://bucket/out", *ALL_FORMATS, "--workers", 7, "--json")
    with watching(service, [COMMAND, *command]) as run:
        finish_job(cloud, service)
    outcome = json.loads(run.output)
    assert (run.returncode, outcome["status"], outcome["job"]) == (0, "built", JOB_ID)
    assert build(birds, "-o", "gs://bucket/direct", *ALL_FORMATS)["digest"] == outcome["digest"]
    assert lasting(cloud.files("gs://bucket/out")) == lasting(cloud.files("gs://bucket/direct"))
    assert "Write: 100%, 30 samples" in run.messages and f"jobs/us-central1/{JOB_ID}" in run.messages

    [pool] = service.job["environment"]["workerPools"]
    assert (pool["numWorkers"], pool["autoscalingSettings"]["maxNumWorkers"]) == (7, 7)
    names = zipfile.ZipFile(io.BytesIO(staged(cloud, ".whl"))).namelist()
    assert "shardwright/transforms/steps/write/writing.py" in names
    assert not service.job_options["save_main_session"]
    sent = [json.dumps(service.job).encode(), *cloud.files("gs://bucket/temp").values(), run.messages.encode()]
    assert not any(os.environ["AWS_SECRET_ACCESS_KEY"].encode() in data for data in sent)


def test_a_worker_s_error_comes_back_alone_with_its_exit_status(cloud, service, birds):
    standing = build(birds, "-o", "gs://bucket/taken")
    command = arguments(service, birds, "gs://bucket/taken", "--seed", "1")
    with watching(service, [COMMAND, *command]) as run:
        finish_job(cloud, service)
    direct = subprocess.run([COMMAND, *command[:6]], capture_output=True, text=True)
    assert run.returncode == direct.returncode == 2
    assert run.messages.partition("Error:")[2] == direct.stderr.partition("Error:")[2] != ""
    assert digest(cloud.files("gs://bucket/taken")) == standing["digest"]


def test_ctrl_c_cancels_the_job(service, birds):
    with watching(service, [COMMAND, *arguments(service, birds, "gs://bucket/stopped")]) as run:
        run.send_signal(signal.SIGINT)
    assert (run.returncode, service.state) == (130, "JOB_STATE_CANCELLED")


@pytest.mark.parametrize(
    ("service_does", "message"),
    [
        ({"state": "JOB_STATE_FAILED", "errors": ["Workflow failed. Causes: no quota."]}, "Causes: no quota."),
        ({"state": "JOB_STATE_CANCELLED"}, "cancelled from elsewhere"),
        ({"refusal": "The Dataflow API is disabled."}, "The Dataflow API is disabled."),
    ],
)
def test_what_goes_wrong_at_the_service_is_told_in_a_few_lines(service, birds, capsys, service_does, message):
    vars(service).update(service_does)
    assert cli.run(arguments(service, birds, "gs://bucket/unlucky", beam=["--sdk_container_image=image"])) == 1
    error = capsys.readouterr().err.partition("Error:")[2]
    assert message in error and error.count("\n") <= 3


def test_images_on_s3_are_refused_at_launch_unless_the_workers_have_an_image_of_their_own(cloud, service, capsys):
    cloud.save("bucket", {"name": "job/output.manifest"}, b'{"source-ref": "s3://birds/1.jpg", "label": "gull"}\n', {})
    command = arguments(service, "gs://bucket/job/output.manifest", "gs://bucket/from-s3")
    assert cli.run(command) == 2
    assert "s3://birds is on S3" in capsys.readouterr().err and service.job is None
    assert cli.run([*command, "--sdk_container_image=image", "--no_wait_until_finish"]) == 0


def test_beam_s_dry_run_submits_and_writes_nothing(cloud, service, birds, capsys):
    before = set(cloud.buckets["bucket"])
    assert (
        cli.run(
            ["build", birds, "-o", "gs://bucket/dry", "--json", "--runner=dataflow", "--", *PLACE, "--dry_run=True"]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["status"] == "planned"
    assert set(cloud.buckets["bucket"]) == before


def test_the_job_stays_far_below_dataflow_s_size_limit_with_thousands_of_inputs(cloud, service):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        member = tarfile.TarInfo("one.jpg")
        member.size = len(jpeg(1))
        tar.addfile(member, io.BytesIO(jpeg(1)))
    for number in range(3000):
        cloud.save("bucket", {"name": f"many/laion-high-resolution/part-{number:06d}.tar"}, packed.getvalue(), {})
    beam = ["--no_wait_until_finish", "--sdk_container_image=image"]
    assert cli.run(arguments(service, "gs://bucket/many", "gs://bucket/many-out", "--from=tar", beam=beam)) == 0
    assert not service.watched.is_set()
    assert service.request_bytes + len(staged(cloud, "pipeline.pb")) < 1_000_000
    cloud.buckets["bucket"] = {name: item for name, item in cloud.buckets["bucket"].items() if "many/" not in name}


def launch(service, **changes):
    """What the template's launcher runs for the request in deploy/launch.json."""
    request = json.loads((ROOT / "deploy/launch.json").read_text().replace("my-bucket", "bucket"))["launchParameter"]
    parameters = [f"--{name}={value}" for name, value in (request["parameters"] | changes).items()]
    own = ["--runner=DataflowRunner", f"--job_name={request['jobName']}", "--option_of_a_newer_launcher=1"]
    own += ["--template_location=gs://bucket/temp/job_object", "--labels=goog-dataflow-provided-template-type=flex"]
    command = [sys.executable, ROOT / "deploy/flex_template.py", *parameters, *own, *PLACE, *service.options]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_template_launch_finds_today_and_the_previous_build_and_leaves_the_rest_to_the_graph(cloud, service, birds):
    earlier, days = "gs://bucket/datasets/birds/2020-01-01", {datetime.now(UTC).date()}
    build(birds, "-o", earlier)
    run = launch(service, append="", out="gs://bucket/datasets/birds/{date}", previous="gs://bucket/datasets/birds/*")
    assert run.returncode == 0, run.stderr
    days.add(datetime.now(UTC).date())
    [out] = [out for day in days if (out := f"gs://bucket/datasets/birds/{day}") in run.stdout]
    assert service.job is None and not cloud.files(out)
    job = json.loads(staged(cloud, "job_object"))
    assert (
        job["name"] == "shardwright-birds" and "shardwright:0.3.0" in json.dumps(job) and ".whl" not in json.dumps(job)
    )

    assert run_staged_graph(cloud).returncode == 0
    dataset = json.loads(cloud.files(out)["dataset.json"])
    assert (dataset["changes"]["previous"], dataset["changes"]["kept"]) == (earlier, 30)
    assert dataset["formats"] == ["tfrecord", "tar"]


def test_the_launch_request_appends_what_is_new(cloud, service, tmp_path):
    source, out, days = "gs://bucket/growing", "gs://bucket/datasets/growing", []
    for start in (0, 20):
        cloud.copy_in(write_tree(tmp_path / str(start), {"finch": 10, "gull": 10}, start), source)
        run = launch(service, input=source, out=out)
        assert run.returncode == 0, run.stderr
        assert run_staged_graph(cloud).returncode == 0
        days.append(json.loads(cloud.files(out)["dataset.json"]))
    assert (days[1]["changes"]["added"], days[1]["appended"]["samples_kept"]) == (20, 20)
    assert shard_checksums(days[1]).items() > shard_checksums(days[0]).items()


def test_a_template_launch_refuses_a_mistyped_parameter(service, birds):
    run = launch(service, prevous="gs://bucket/datasets/*")
    assert (run.returncode, "--prevous" in run.stderr) == (2, True)
