import os
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from midge.core import cache
from midge.core.cache import evict_cache_files, get_or_build
from midge.core.files import write_file


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MIDGE_CACHE", str(tmp_path))


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def set_age(path, age_hours):
    os.utime(path, (time.time() - 3600 * age_hours,) * 2)
    return path


def test_get_or_build_rebuilds_damaged_entry():
    builds = []

    def build_entry():
        builds.append(1)
        return b"complete"

    get_or_build("test", ".bin", build_entry)
    get_or_build("test", ".bin", build_entry).write_bytes(b"compl")
    assert len(builds) == 1
    assert get_or_build("test", ".bin", build_entry).read_bytes() == b"complete"


def test_get_or_build_gives_concurrent_writers_complete_entries():
    barrier = Barrier(4)

    def read_entry(number):
        def build_entry():
            barrier.wait()
            return bytes([number % 2]) * 10**6

        return get_or_build("test", ".bin", build_entry).read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_entry, range(4))) == [bytes([n % 2]) * 10**6 for n in range(4)]


def test_evict_cache_files_deletes_only_lru_entries(tmp_path):
    data = os.urandom(2**16)
    paths = {
        name: set_age(get_or_build(f"area/{name}/host", ".bin", lambda: data), age_hours)
        for name, age_hours in {"used": 9, "oldest": 8, "older": 7, "old": 6, "new": 0}.items()
    }
    write_file(tmp_path / "area/unrelated.jpg", data)
    set_age(tmp_path / "area/unrelated.jpg", 99)
    assert get_or_build("area/used/host", ".bin", pytest.fail) == paths["used"]
    evict_cache_files(tmp_path / "area", int(3.5 * len(data)))
    assert list_names(tmp_path / "area") == ["new", "old", "unrelated.jpg", "used"]
    evict_cache_files(tmp_path / "area", 0)
    assert list_names(tmp_path / "area") == ["new", "unrelated.jpg", "used"]


def test_get_or_build_evicts_from_its_area(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "AREA_BYTES", 0)
    write_file(old := tmp_path / "area/old" / f"{cache.compute_digest(b'old')}.bin", b"old")
    set_age(old, 2)
    get_or_build("area/new", ".bin", lambda: b"new")
    assert list_names(tmp_path / "area") == ["new"]
