"""How ranks learn the sample counts of the files that they do not read.

Under torch.distributed they leave their counts in its key-value store. A collective call would hang if only some
ranks opened the dataset, and NCCL's needs a device. Here a rank counts any file that no other reports, so the
result is the same whoever takes part.
"""

import time
from collections.abc import Callable

import msgspec
from xxhash import xxh3_128_hexdigest

from shardwright.loader.ranks import Rank, running_torch
from shardwright.storage import Entry

#: How long a rank waits for the next count.
PATIENCE_SECONDS = 30.0
_POLL_SECONDS = 0.02


def all_counts(files: list[Entry], own: dict[int, int], rank: Rank, count: Callable[[str], int]) -> list[int]:
    known = own | (_exchange(files, own, rank) if rank.is_from_torch else {})
    return [known[number] if number in known else count(file.url) for number, file in enumerate(files)]


def _exchange(files: list[Entry], own: dict[int, int], rank: Rank) -> dict[int, int]:
    store = running_torch().distributed_c10d._get_default_store()
    topic = f"shardwright/{xxh3_128_hexdigest(msgspec.msgpack.encode([files, rank.world_size]))}"
    store.set(f"{topic}/{rank.number}", msgspec.json.encode(own))
    received: dict[int, int] = {}
    awaited, last_reply = [f"{topic}/{other}" for other in range(rank.world_size)], time.monotonic()
    while awaited and time.monotonic() - last_reply < PATIENCE_SECONDS:
        if store.check(awaited[-1:]):
            received |= msgspec.json.decode(store.get(awaited.pop()), type=dict[int, int])
            last_reply = time.monotonic()
        else:
            awaited.insert(0, awaited.pop())
            time.sleep(_POLL_SECONDS)
    return received
