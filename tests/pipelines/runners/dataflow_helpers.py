import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[3]


def staged(cloud, name):
    """The file of that name which the latest submission staged."""
    return [data for path, data in cloud.files("gs://bucket/temp").items() if path.endswith(name)][-1]


def run_staged_graph(cloud, python=sys.executable):
    """Stand in for Dataflow's workers."""
    command = [python, "-I", Path(__file__).with_name("run_staged_graph.py")]
    return subprocess.run(command, input=staged(cloud, "pipeline.pb"), capture_output=True, timeout=300)


def finish_job(cloud, service, python=sys.executable):
    workers = run_staged_graph(cloud, python)
    if workers.returncode:
        service.errors = [workers.stderr.decode(), "Workflow failed. Causes: a work item was attempted 4 times."]
    else:
        service.counters = json.loads(workers.stdout)
    service.state = "JOB_STATE_FAILED" if workers.returncode else "JOB_STATE_DONE"


@contextmanager
def watching(service, command):
    """A launcher that has submitted its job. After the block it has ended, and has `output` and `messages`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), **pipes, text=True) as run:
        try:
            while not service.watched.wait(0.1):
                assert run.poll() is None, run.stderr.read()
            yield run
            run.output, run.messages = run.communicate(timeout=120)
        finally:
            run.kill()
    assert "Traceback" not in run.messages, run.messages
