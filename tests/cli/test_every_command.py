import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image

from midge.cli import create_app


def iter_command_names(group, path=()):
    for name, command in group.commands.items():
        is_group = hasattr(command, "commands")
        yield from (
            iter_command_names(command, (*path, name)) if is_group else [" ".join((*path, name))]
        )


def test_help_of_every_command_has_example(midge):
    for command in [
        *iter_command_names(typer.main.get_command(create_app([]))),
        "sim serve",
        "sim avoid",
    ]:
        assert f"Example: midge {command}" in " ".join(midge(*command.split(), "--help")[1].split())


def test_help_imports_nothing_slow():
    script = "import sys, midge.cli; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "typer" in imported and not {"numpy", "onnx", "cv2", "PIL", "flask"} & {*imported}


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        ("detect a.png --out é", "é/a.jpg"),
        ("flow a.png a.png --out é.flo", "é.flo"),
        ("flow a.png a.png --draw é.png", "é.png"),
    ],
)
def test_full_disk_is_reported_and_keeps_previous_result(midge, full_disk, arguments, result):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8)).save("a.png")
    assert midge(*arguments.split())[0] == 0
    previous = Path(result).read_bytes()
    with full_disk(1000):
        status, _, err = midge(*arguments.split(), "--overwrite")
    assert (status, err) == (2, f"midge: {result}: File too large\n")
    assert Path(result).read_bytes() == previous and not list(Path().rglob(".partial-*"))


def test_unwritable_cache_is_reported(midge, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("MIDGE_CACHE", "file/cache")
    status, _, err = midge("detect", "a.png")
    assert status == 2 and "file/cache" in err and "MIDGE_CACHE" in err


def test_full_standard_output_exits_2():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(
            [sys.executable, "-m", "midge", "--help"],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
        )
    assert (result.returncode, result.stderr) == (2, "midge: No space left on device\n")
