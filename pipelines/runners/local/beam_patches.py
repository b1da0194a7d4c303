"""Changes to Beam's internals for the length of a local run. They are why Beam is pinned to one minor version.

Another pipeline that runs in the process meanwhile loses only its timings.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from apache_beam.internal import cloudpickle_pickler
from apache_beam.runners.worker import statecache, statesampler
from apache_beam.transforms import core, userstate

from shardwright.pipelines.runners.local import own_process

_ORIGINALS = statesampler.StateSampler, userstate.get_dofn_specs
_lock = threading.Lock()
_runs = 0

if own_process.is_ours:
    # Beam walks all modules to weigh each side input, and reads each DoFn's source for a warning: 3% for 100 photos.
    statecache.get_deep_size = lambda *_: 1
    core._check_fn_use_yield_and_return = lambda _: False
    # Beam packs each pickle with bzip2, though here none leaves the process: 4% for 100 photos.
    cloudpickle_pickler.bz2 = SimpleNamespace(compress=lambda data, **_: data, decompress=bytes)


class _UntimedStates(statesampler.StateSampler):  # type: ignore[misc]
    """Beam times its steps with a thread that sleeps, and waits for it after every stage: 15% for 100 photos."""

    def start(self) -> None:
        statesampler.set_current_tracker(self)

    def stop(self) -> None:
        statesampler.set_current_tracker(None)

    stop_if_still_running = stop


@contextmanager
def patched_beam(stateless: type) -> Iterator[None]:
    """stateless: a DoFn that has neither state nor timers. None in the command line's graph has any."""
    global _runs

    def specs(dofn: object) -> Any:
        return (set(), set()) if own_process.is_ours or isinstance(dofn, stateless) else _ORIGINALS[-1](dofn)

    with _lock:
        _runs += 1
        statesampler.StateSampler = _UntimedStates
        # Beam searches every method of each DoFn for state and timers, eight times over: 10% for 100 photos.
        userstate.get_dofn_specs = specs
    try:
        yield
    finally:
        with _lock:
            _runs -= 1
            if not _runs:
                statesampler.StateSampler, userstate.get_dofn_specs = _ORIGINALS
