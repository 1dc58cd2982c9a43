import errno
import os
from pathlib import Path

import pytest

from midge.core import files
from midge.core.errors import MidgeError
from midge.core.files import read_text, write_atomically, write_file, write_files


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_write_atomically_keeps_previous_file_on_failure(tmp_path, error):
    (tmp_path / "a").write_text("old")
    with pytest.raises(type(error)) as failure, write_atomically(tmp_path / "a") as temporary_path:
        temporary_path.write_text("half")
        raise error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    if isinstance(error, OSError):
        assert Path(failure.value.filename) == tmp_path / "a"


def test_write_file_refuses_to_replace_device(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(MidgeError, match="name a file"):
        write_file(tmp_path / "pipe", "text")


def test_read_text_rejects_oversized_file(tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(files.MAX_TEXT_BYTES + 1)
    with pytest.raises(MidgeError, match="over the limit"):
        read_text(tmp_path / "a.txt")


def test_write_files_replaces_nothing_if_one_write_fails(tmp_path):
    write_files(tmp_path / "net", {"a.h": "old", "b/c.o": b"old"})
    (tmp_path / "net/d").mkdir()
    with pytest.raises(MidgeError):
        write_files(tmp_path / "net", {"a.h": "new", "b/c.o": b"new", "d": "cannot be written"})
    assert [p.read_text() for p in (tmp_path / "net").rglob("*") if p.is_file()] == ["old", "old"]
