import concurrent.futures
import dataclasses
import json
import os
import random
import subprocess

import pytest
from synthetic import baseline

from pytest_devperf.errors import InputError
from pytest_devperf.records.files import schemas
from pytest_devperf.records.files.writing import safe_name
from pytest_devperf.verdicts.baselines.store import BASELINES, BaselineStore

ENTRY = baseline(random.Random(0))
SLOWER = dataclasses.replace(ENTRY, latency_us=5000.0, software={"torch": "9"})


@pytest.fixture
def store(tmp_path):
    store = BaselineStore(tmp_path)
    store.update("cpu", {"b": ENTRY, "a": ENTRY, 'c "数"\n': ENTRY})
    return store


def test_round_trip_sorted_and_by_the_schema(store):
    document = json.loads(store.path("cpu").read_text(encoding="utf-8"))
    schemas.validate("baselines", document)
    assert list(document["baselines"]) == ["a", "b", 'c "数"\n']
    assert store.entries("cpu") == dict.fromkeys(document["baselines"], ENTRY)


def test_branches_that_update_neighbours_merge(store):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *arguments], cwd=store.folder, check=True)

    git("init", "-qb", "main")
    git("add", ".")
    git("commit", "-qm", "record")
    for key in "ab":
        git("checkout", "-qb", key, "main")
        store.update("cpu", {key: SLOWER})
        git("commit", "-qam", key)
    git("merge", "-qm", "merge", "a")
    assert list(store.entries("cpu").values()) == [SLOWER, SLOWER, ENTRY]


def test_updates_at_once_are_all_kept(store):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store.update("cpu", {f"new{n}": ENTRY}), range(16)))
    assert len(store.entries("cpu")) == 19


def test_a_full_disk_leaves_the_old_file(store, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = store.path("cpu").read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        store.update("cpu", {"a": SLOWER})
    assert [path.read_bytes() for path in store.folder.iterdir()] == [before]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"schema_version": 3', '"schema_version": 4', "version 4, newer .* Upgrade"),
        ('"b": {', '"renamed": {', "no entry of the same name under 'details'"),
        ('"schema_version": 3,', "", "no valid 'schema_version'"),
        ('"latency_us": ', '"latency_us": -', "at 'a': latency_us must be above zero"),
        ('"latency_us"', '"latncy_us"', "did you mean 'latency_us'"),
        ('"processes": 5', '"processes": "5"', "at 'a'.processes: expected"),
        ('"cold"', '"cool"', "expected cold or warm"),
        ('"b": {', '"a": {', r"line \d+: the key 'a' appears twice"),
    ],
)
def test_damage_is_named_and_never_written_over(store, old, new, message):
    path = store.path("cpu")
    path.write_text(damaged := path.read_text("utf-8").replace(old, new, 1), "utf-8")
    with pytest.raises(InputError, match=rf"cpu\.json: .*{message}"):
        BASELINES.read(path)
    with pytest.raises(InputError):
        store.update("cpu", {"z": ENTRY})
    assert path.read_text("utf-8") == damaged


def test_names_stay_inside_their_folder_and_apart():
    texts = ["..", "../x", "/etc/x", "a/b", "a_b", "a\\b", "", ".", "x" * 999, "数" * 999, "a\0"]
    names = list(map(safe_name, texts))
    assert len(set(names)) == len(texts)
    for name in names:
        assert not {"/", "\\", "\0"} & set(name)
        assert 0 < len(name.encode()) < 200
        assert not name.startswith(".")
