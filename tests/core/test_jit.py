import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest

from midge.core import jit
from midge.core.cache import evict_cache_files
from midge.core.jit import jit_compile


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_dispatchers", [])
    monkeypatch.setenv("MIDGE_CACHE", str(tmp_path))


def get_doubled_value(values):
    return values[0] * 2


def count_compilations():
    function = jit_compile()(get_doubled_value)
    assert (function(np.array([2])), function(np.array([0.25]))) == (4, 0.5)
    return len(function.stats.cache_misses)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_jit_compile_reuses_code_until_it_is_damaged(tmp_path, pattern):
    assert [count_compilations(), count_compilations()] == [2, 0]
    data = bytearray((path := next(tmp_path.rglob(pattern))).read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert [count_compilations(), count_compilations()] == [2, 0]


def test_jit_compile_recompiles_after_package_source_changes(monkeypatch):
    count_compilations()
    monkeypatch.setattr(jit, "_get_source_digest", lambda package: "changed")
    assert count_compilations() == 2


def test_jit_compile_writes_only_evictable_files_in_the_cache(tmp_path):
    previous_directory = numba.config.CACHE_DIR
    count_compilations()
    assert previous_directory == numba.config.CACHE_DIR
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
    evict_cache_files(tmp_path / "numba", 0, min_age_s=-1)
    assert not any((tmp_path / "numba").iterdir())


def test_jit_compile_with_unwritable_cache_runs_without_caching(tmp_path):
    (tmp_path / "numba").touch()
    assert [count_compilations(), count_compilations()] == [2, 2]
    assert not list(Path(__file__).parent.rglob("*.nbi"))


@pytest.mark.slow
def test_jit_compile_keeps_signatures_saved_by_concurrent_processes(tmp_path):
    """Each process delays its writes, so without the lock both would pick the same file name."""
    script = tmp_path / "script.py"
    script.write_text("""
import os, sys, time
from pathlib import Path
from numba.core import event
from midge.core.jit import jit_compile

class Barrier(event.Listener):
    def on_start(self, _):
        Path(sys.argv[1]).touch()
        while not (Path("2").exists() and Path("0.25").exists()):
            time.sleep(0.01)
    def on_end(self, _):
        pass

event.register("numba:compile", Barrier())
os.replace = lambda *paths, replace=os.replace: (time.sleep(0.5), replace(*paths))
print(jit_compile()(lambda value: value * 2)(eval(sys.argv[1])))
""")

    def run_script(value):
        command = [sys.executable, os.fspath(script), value]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120).strip()

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run_script, ["2", "0.25"])) == ["4", "0.5"]
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
