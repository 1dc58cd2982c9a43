import itertools
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from midge.core.errors import MidgeError
from midge.core.files import write_atomically, write_file, write_files
from midge.core.manifest import MANIFEST_NAME
from midge.core.outputs import (
    BACKUP_NAME,
    lock_output_files,
    open_output_directory,
    reserve_run_directory,
)

OUT = Path("out")


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_result(files, overwrite=True, directory=OUT, **options):
    with open_output_directory(directory, overwrite, ["**/*.txt"], **options) as output:
        write_files(output.path, files)


def read_files(directory=OUT):
    paths = (p for p in directory.rglob("*") if p.is_file() and p.name != MANIFEST_NAME)
    return {str(path.relative_to(directory)): path.read_text() for path in paths}


def run_and_kill(statements):
    script = f"""
import os
from pathlib import Path
from midge.core.outputs import lock_output_files, open_output_directory
with open_output_directory(Path("out"), True, ["*.txt"]) as output:
    with lock_output_files([Path("single")], False):
        output.get_path("new.txt").write_text("new")
        {statements}
        os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL


def test_overwrite_deletes_only_unchanged_files_of_the_same_result():
    write_result({"a.txt": "1", "sub/b.txt": "1", "edited.txt": "1", "other.bin": "1"})
    write_files(OUT, {"edited.txt": "2", "user.txt": "user"})
    shutil.copytree(OUT, "copy", copy_function=shutil.copyfile)
    with pytest.raises(MidgeError, match="--overwrite"):
        write_result({"a.txt": "3"}, overwrite=False)
    expected = {"a.txt": "3", "edited.txt": "2", "user.txt": "user", "other.bin": "1"}
    for directory in (OUT, Path("copy")):
        write_result({"a.txt": "3"}, directory=directory)
        assert read_files(directory) == expected and not (directory / "sub").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("user.txt", "did not write"), ("b.txt", "has changed"), ("c.txt", "this input")],
)
def test_name_collision_is_refused_and_changes_nothing(name, message):
    write_result({"a.txt": "1", "b.txt": "1", "c.txt": "1"})
    write_files(OUT, {"b.txt": "2", "user.txt": "user"})
    Path("link").symlink_to("out/c.txt")
    expected = read_files()
    with pytest.raises(MidgeError, match=message):
        write_result({"a.txt": "3", name: "3"}, inputs=["link"])
    assert read_files() == expected


def test_failure_keeps_the_previous_result_and_creates_no_directory():
    write_result({"a.txt": "1"})
    for directory in (OUT, Path("new/nested")):
        with pytest.raises(KeyboardInterrupt), open_output_directory(directory, True, ["*"]) as out:
            out.get_path("a.txt").write_text("2")
            out.publish_provisionally() if directory == OUT else None
            raise KeyboardInterrupt
    assert read_files(Path()) == {"out/a.txt": "1"} and not Path("new").exists()


@pytest.mark.parametrize("move_count", range(4))
def test_interrupted_publication_restores_the_previous_result(monkeypatch, move_count):
    write_result({"a.txt": "1", "sub/b.txt": "1"})
    call_indices = itertools.count()

    def move_or_interrupt(source, target, move=shutil.move):
        if next(call_indices) == move_count:
            raise KeyboardInterrupt
        move(source, target)

    monkeypatch.setattr(shutil, "move", move_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_result({"a.txt": "2", "c.txt": "2"})
    assert read_files() == {"a.txt": "1", "sub/b.txt": "1"}
    write_result({"a.txt": "3"})
    assert read_files() == {"a.txt": "3"}


def test_legacy_files_are_replaced_only_if_recognised():
    write_files(OUT, {"a.txt": "legacy", "b.txt": "legacy", "user.txt": "user"})
    write_result({"a.txt": "1"}, is_legacy=lambda path: path.read_text() == "legacy")
    assert read_files() == {"a.txt": "1", "user.txt": "user"}


def test_files_added_after_the_manifest_are_never_legacy():
    write_result({"a.txt": "1"})
    write_file(OUT / "user.txt", "user")
    write_result({"a.txt": "2"}, is_legacy=lambda path: True)
    assert read_files() == {"a.txt": "2", "user.txt": "user"}


def test_locked_outputs_are_refused():
    with open_output_directory(OUT, True, []), pytest.raises(MidgeError, match="out is in use"):
        write_result({"a.txt": "1"})
    with lock_output_files([Path("a")], True), lock_output_files([Path("b")], True):
        with pytest.raises(MidgeError, match="a is in use"), lock_output_files([Path("a")], True):
            pass
        write_file(Path("a"), "1")
    assert list(Path().iterdir()) == [Path("a")]


def test_output_below_a_file_is_refused():
    Path("a").touch()
    with pytest.raises(MidgeError, match="a is a file"):
        write_result({"a.txt": "1"}, directory=Path("a/b/c"))


def test_cleanup_keeps_a_write_in_progress():
    with write_atomically(OUT / "single") as temporary_path:
        temporary_path.write_text("1")
        write_result({"a.txt": "2"})
    assert read_files() == {"single": "1", "a.txt": "2"}


@pytest.mark.parametrize("statements", ["pass", "output.publish_provisionally()"])
def test_killed_command_does_not_block_the_next(statements):
    run_and_kill(statements)
    write_file(OUT / ".partial-k2_9xq1z/a.txt", "left by midge 0.1")
    write_result({"a.txt": "1"}, overwrite=False)
    assert read_files(Path()) == {"out/a.txt": "1"} and not list(Path().rglob(".partial-*"))


def test_killed_stream_keeps_both_results_until_the_next_is_complete():
    write_result({"old.txt": "old"})
    run_and_kill(
        "log = output.get_path('log.txt').open('w'); output.publish(['log.txt']); "
        "print('row', file=log, end='', flush=True)"
    )
    assert read_files() == {"new.txt": "new", "log.txt": "row", f"{BACKUP_NAME}/old.txt": "old"}
    with pytest.raises(MidgeError, match="--overwrite"):
        write_result({"a.txt": "1"}, overwrite=False)
    write_result({"a.txt": "1"})
    assert read_files() == {"a.txt": "1"}


def test_manifest_cannot_name_files_outside_its_directory():
    write_result({"a.txt": "1"})
    with (OUT / MANIFEST_NAME).open("a") as file:
        print('{"file": "../x.txt", "sha256": null, "provisional": true}', file=file)
    with pytest.raises(MidgeError, match="outside the directory"):
        write_result({"a.txt": "2"})


def test_concurrent_commands_get_distinct_run_directories():
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        paths = pool.map(stack.enter_context, [reserve_run_directory("a") for _ in range(8)])
        assert sorted(map(str, paths)) == [f"runs/a-{number}" for number in range(1, 9)]
    assert not Path("runs").exists()
