"""What storage/base.py promises, checked on every store."""

import gc
import io
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardwright.storage import WHOLE_FILE, Ends, store_for
from shardwright.storage.tasks import run_all
from tests.servers import FAKE_GCS, MINIO, QUICK_STORES

MIB = 1 << 20
DATA = random.Random(0).randbytes(17 * MIB + 123)
ODD_NAMES = ["img[1].jpg", "a b+c.jpg", "100%25 ?#&=.jpg", "ünï/写真.jpg", "star*.jpg", "~t'(x);<y>.jpg"]


@pytest.fixture(params=["local", *QUICK_STORES, MINIO, FAKE_GCS])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "local" else request.getfixturevalue(request.param).url


@pytest.fixture
def store(root):
    return store_for(root)


def fill(root, files):
    store = store_for(root)
    run_all(lambda name: store.put(f"{root}/{name}", files[name]), files, 4)


def names(root):
    return [url.removeprefix(f"{root}/") for url in store_for(root).walk(root)]


def test_stat_tells_files_folders_and_nothing_apart(store, root):
    fill(root, {"a/b/file": b"12345", "a/empty": b""})
    assert store.stat(f"{root}/a/b/file")[:3] == (f"{root}/a/b/file", 5, False)
    assert store.stat(f"{root}/a/empty")[:3] == (f"{root}/a/empty", 0, False)
    assert all(store.stat(url).is_dir for url in (root, f"{root}/a", f"{root}/a/", f"{root}/a/b"))
    assert [store.stat(f"{root}/{name}") for name in ("none", "a/b/fi", "a/b/file/below")] == [None] * 3


def test_a_version_is_the_same_in_a_listing_and_changes_with_the_file(store, root):
    fill(root, {"d/file": b"first"})
    first = store.stat(f"{root}/d/file")
    assert first.version and list(store.children(f"{root}/d")) == [first]
    time.sleep(0.02)  # A tick of the file system's clock.
    fill(root, {"d/file": b"other"})
    assert store.stat(first.url).version != first.version


def test_listings(store, root):
    files = ["d/a-b", "d/a.txt", "d/a/deep/x", "d/a/y", "d/a0", "d/é", "dd/other"]
    fill(root, dict.fromkeys(files, b"xy"))
    assert list(store.walk(f"{root}/d")) == [f"{root}/{name}" for name in files[:-1]]
    seen = {
        entry.url.removeprefix(root): "folder" if entry.is_dir else entry.size for entry in store.children(f"{root}/d")
    }
    assert seen == {"/d/a": "folder", "/d/a-b": 2, "/d/a.txt": 2, "/d/a0": 2, "/d/é": 2}
    direct = ["a-b", "a.txt", "a0", "é"]
    for start in ("", "a", "a.txt", "a.txu", "é", "ü"):
        assert list(store.file_names(f"{root}/d", start)) == [name for name in direct if name >= start]
    for nothing in (f"{root}/none", f"{root}/d/a0"):
        assert list(store.walk(nothing)) == list(store.children(nothing)) == list(store.file_names(nothing)) == []


def test_names_are_literal(store, root):
    fill(root, {name: name.encode() for name in [*ODD_NAMES, "img1.jpg", "starry.jpg"]})
    assert names(root) == sorted([*ODD_NAMES, "img1.jpg", "starry.jpg"])
    for name in ODD_NAMES:
        assert store.read(f"{root}/{name}") == name.encode()
        store.promote(f"{root}/{name}", f"{root}/moved/{name}", len(name.encode()))
        assert store.read(f"{root}/moved/{name}", 1) == name.encode()[1:]
    store.delete(f"{root}{folder}/{name}" for folder in ("", "/moved") for name in [*ODD_NAMES, "never there"])
    store.delete([])
    assert names(root) == ["img1.jpg", "starry.jpg"]


def test_read_ranges(store, root):
    fill(root, {"file": DATA[:100], "empty": b""})
    for name, data in (("file", DATA[:100]), ("empty", b"")):
        for offset, length in [(0, None), (0, 1), (7, None), (7, 20), (99, 1), (90, 50), (100, 5), (500, None), (3, 0)]:
            assert store.read(f"{root}/{name}", offset, length) == data[offset:][:length], (name, offset, length)


def test_missing_files_raise(store, root):
    gone = f"{root}/gone"
    for call in (
        lambda: store.read(gone),
        lambda: store.read(gone, 5, 0),
        lambda: store.open(gone),
        lambda: store.promote(gone, f"{root}/target", 1),
        lambda: store.join(f"{root}/target", [(gone, 1, 5, 0)]),
        lambda: store.join(f"{root}/target", [(gone, 1, 6 * MIB, 0)]),
    ):
        with pytest.raises(FileNotFoundError, match="/gone"):
            call()
    assert names(root) == []


def test_open_behaves_like_a_file(store, root):
    data, dice = DATA[: 3 * MIB], random.Random(1)
    fill(root, {"file": data, "empty": b""})
    model = io.BytesIO(data)
    model.seek(1000)
    with store.open(f"{root}/file", 1000) as file:
        for _ in range(40):
            count = dice.choice([0, 1, 500, 70_000, 900_000])
            assert (file.read(count), file.readline(), file.tell()) == (
                model.read(count),
                model.readline(),
                model.tell(),
            )
            jump = dice.choice([(dice.randrange(len(data)), 0), (dice.randrange(200_000), 1), (-9, 2), (9, 2), (0, 1)])
            assert file.seek(*jump) == model.seek(*jump)
        file.seek(5)
        assert file.read() == data[5:]
    with store.open(f"{root}/file", len(data) + 1) as file:
        assert (file.read(1), file.seek(0, io.SEEK_END)) == (b"", len(data))
    with store.open(f"{root}/empty") as file:
        assert (file.read(), file.seek(0, io.SEEK_END)) == (b"", 0)


def test_read_spans_keeps_the_order_given(store, root):
    files = {"archive": DATA[: 2 * MIB], "other": DATA[5:5000], "empty": b""}
    fill(root, files)
    dice = random.Random(2)
    asked = [("archive", dice.randrange(2 * MIB), dice.randrange(60_000)) for _ in range(150)]
    asked += [("other", 4990, 100), ("other", 90_000, 1), ("empty", 0, 0), ("empty", 0, 1), ("gone", 3, 4)]
    asked += [(name, WHOLE_FILE, size) for name in [*files, "gone"] for size in (0, len(files.get(name, "x")))] * 2
    dice.shuffle(asked)
    expected = [
        files.get(name) and files[name][at : at + size] if at >= 0 else files.get(name) for name, at, size in asked
    ]
    assert list(store.read_spans([(f"{root}/{name}", at, size, 0) for name, at, size in asked])) == expected
    assert list(store.read_spans([])) == []


def test_a_file_that_has_grown_does_not_pass_for_its_old_self(store, root):
    fill(root, {"file": b"123456"})
    (data,) = store.read_spans([(f"{root}/file", WHOLE_FILE, 4, 0)])
    assert len(data) > 4


def test_peek_files(store, root):
    fill(root, {"small": b"abc", "folder/large": DATA[:50_000], "empty": b""})
    asked = ["small", "folder/large", "empty", "gone", "folder", "folder/", "", "small/below"]
    small, large, empty, *missing = store.peek_files([f"{root}/{name}" for name in asked])
    assert (small, empty, missing) == (b"abc", b"", [None] * 5)
    if isinstance(large, Ends):
        assert large.size == 50_000 and DATA.startswith(large.head) and DATA[:50_000].endswith(large.tail)
    else:
        assert large == DATA[:50_000]


@pytest.mark.parametrize(("size", "step"), [(0, 1), (1000, 7), (16 * MIB, 16 * MIB), (len(DATA), 4001)])
def test_create_shows_nothing_until_the_end(store, root, size, step):
    data = DATA[:size]
    with store.create(f"{root}/new/file") as sink:
        for start in range(0, size, step):
            sink.write([data[start : start + 3], b"", data[start + 3 : start + step]])
        assert store.stat(f"{root}/new/file") is None
    assert store.read(f"{root}/new/file") == data
    assert names(root) == ["new/file"]


@pytest.mark.parametrize("size", [10, 9 * MIB])
def test_an_interrupted_or_forgotten_file_replaces_nothing(store, root, size):
    fill(root, {"file": b"old"})
    with pytest.raises(KeyboardInterrupt), store.create(f"{root}/file") as sink:
        sink.write([DATA[:size]])
        raise KeyboardInterrupt
    forgotten = store.create(f"{root}/file")
    forgotten.__enter__().write([DATA[:size]])
    del forgotten
    gc.collect()
    assert (names(root), store.read(f"{root}/file")) == (["file"], b"old")


def test_exclusive_put(store, root):
    store.put(f"{root}/lock", b"first", exclusive=True)
    with pytest.raises(FileExistsError):
        store.put(f"{root}/lock", b"first", exclusive=True)
    with pytest.raises(FileExistsError):
        store.put(f"{root}/lock", b"second", exclusive=True)
    assert store.read(f"{root}/lock") == b"first"
    store.put(f"{root}/lock", b"third")
    assert (names(root), store.read(f"{root}/lock")) == (["lock"], b"third")


@pytest.mark.parametrize(
    "layout",
    [
        [],
        [("small", 0, 0)],
        [("small", 0, 300), ("small", 10, 20), ("small", 0, 100)],
        [("small", 0, 300)] * 70,
        [("small", 0, 300), ("large", 0, 11 * MIB), ("small", 5, 0), ("large", 9, 5 * MIB), ("small", 1, 2)],
    ],
    ids=["nothing", "empty", "small", "many", "mixed"],
)
def test_join(store, root, layout):
    files = {name: {"small": DATA[-300:], "large": DATA[: 11 * MIB]}[name] for name, _, _ in layout}
    fill(root, files)
    store.join(f"{root}/z/joined", [(f"{root}/{name}", at, size, 0) for name, at, size in layout])
    assert store.read(f"{root}/z/joined") == b"".join(files[name][at : at + size] for name, at, size in layout)
    assert names(root) == [*sorted(files), "z/joined"]


@pytest.mark.parametrize("size", [0, 6 * MIB])
def test_promote_replaces_the_target(store, root, size):
    fill(root, {"source": DATA[:size], "to/target": b"old"})
    store.promote(f"{root}/source", f"{root}/to/target", size)
    store.delete([f"{root}/source"])
    assert (names(root), store.read(f"{root}/to/target")) == (["to/target"], DATA[:size])


def test_tidy_keeps_files(store, root):
    fill(root, {"out/_work/a/b": b"1", "out/kept": b"2"})
    store.delete([f"{root}/out/_work/a/b"])
    store.tidy(f"{root}/out")
    store.tidy(f"{root}/never")
    assert (names(root), store.stat(f"{root}/out/_work")) == (["out/kept"], None)


def test_many_threads_read_and_write_at_once(store, root):
    fill(root, {"source": DATA[:100_000]})

    def copy(number):
        with store.create(f"{root}/copy{number}") as sink:
            sink.write(list(store.read_spans([(f"{root}/source", at, 10, 0) for at in (number, 90_000)])))
        return store.read(f"{root}/copy{number}")

    with ThreadPoolExecutor(60) as threads:
        assert list(threads.map(copy, range(60))) == [DATA[n : n + 10] + DATA[90_000:90_010] for n in range(60)]
