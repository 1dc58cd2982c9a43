import errno
import os
from pathlib import Path

import pytest
from PIL import Image

from midge.camera.images import list_files
from midge.core.errors import MidgeError


@pytest.fixture(autouse=True)
def _create_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("in/a.JPG", "in/sub/b.png", "elsewhere/c.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(name)


def test_list_files_reads_symlinked_directories_once(caplog):
    for name, target in {"linked": "../elsewhere", "again": "sub", "sub/up": "../.."}.items():
        Path("in", name).symlink_to(target)
    assert list(map(str, list_files(Path("in")))) == ["in/a.JPG", "in/linked/c.png", "in/sub/b.png"]
    assert "repeat a directory" in caplog.text


def test_detect_names_each_unreadable_entry_and_reads_the_rest(midge, monkeypatch):
    def scan_unless_denied(path, scan=os.scandir):
        if path == Path("in/sub"):  # Mode bits do not restrict root, so the denial is simulated.
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scan(path)

    monkeypatch.setattr(os, "scandir", scan_unless_denied)
    Path("in/IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    Path("in/disk").symlink_to("unmounted")
    Path("in/d.png").symlink_to("deleted.png")
    status, stdout, stderr = midge("detect", "in")
    assert (status, stdout) == (2, "in/a.JPG: no palm\n")
    assert "in/IMG_1.HEIC: midge cannot read HEIC images; convert" in stderr
    assert "in/sub: cannot list the directory: Permission denied" in stderr
    assert "in/disk: broken symlink" in stderr and "in/d.png: broken symlink" in stderr


def test_list_files_rejects_unsupported_image_until_converted(caplog):
    Path("in/e.dng").write_bytes(b"raw")
    with pytest.raises(MidgeError, match="cannot read DNG"):
        list_files(Path("in"))
    Image.new("L", (8, 8)).save("in/e.jpg")
    assert Path("in/e.jpg") in list_files(Path("in")) and "in/e.dng" in caplog.text
