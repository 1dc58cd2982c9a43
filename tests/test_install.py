"""midge as pip installs it: with no extras, no compiler, no display and no checkout."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def check_commands(venv, home):
    """Run each main command with an empty PATH, and check that none writes to `venv`."""
    bytecode_directory = str(venv.with_name("bytecode"))
    environment = {
        "HOME": str(home),
        "PATH": str(home / "bin"),
        "NUMBA_OPT": "1",  # These short runs spend their time compiling.
        "PYTHONPYCACHEPREFIX": bytecode_directory,
    }

    def run_midge(line):
        return json.loads(
            run_command(venv / "bin/midge", *line.split(), "--json", cwd=home, env=environment)
        )

    installed = {path: path.lstat().st_mtime_ns for path in venv.rglob("*")}
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(run_midge, ["detect a.png"] * 2)
    assert first == second and len(first["hands"]) == 1
    flow = run_midge("flow a.png b.png --out ab.flo --overwrite")
    assert flow["mean_flow_px"] == pytest.approx(2, abs=0.5)
    cycles = run_midge("compile hand --frame 162x122 --out net --overwrite")["cycles"]
    assert run_midge("export follow --out apps --overwrite")["cycles"] == pytest.approx(
        cycles, rel=0.1
    )
    assert (
        run_midge("sim follow --seconds 2 --out flight --no-video --overwrite")["collisions"] == 0
    )
    run_command(venv / "bin/python", "-c", "from midge import *", cwd=home, env=environment)
    assert installed == {path: path.lstat().st_mtime_ns for path in venv.rglob("*")}
    assert any((home / ".cache/midge/numba").iterdir())


def read_installed_files(venv):
    """Return the content of midge's package files and of its console script, by path."""
    (package,) = venv.glob("lib/*/site-packages/midge")
    paths = [venv / "bin/midge", *package.rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


@pytest.mark.install
def test_install_from_wheel_and_git_url_runs_main_commands(tmp_path, palm_frame, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv, home = tmp_path / "venv", tmp_path / "Zoë's home"
    home.mkdir()
    Image.fromarray(palm_frame[0]).save(home / "a.png")
    Image.fromarray(np.roll(palm_frame[0], 2, axis=1)).save(home / "b.png")
    run_command(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip"]
    # Compiling only the modules that are imported is much faster than compiling all of them.
    install = [*pip, "--python", venv / "bin/python", "install", "--no-compile"]

    run_command(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    run_command(*install, *tmp_path.glob("midge-*.whl"))
    check_commands(venv, home)
    wheel_files = read_installed_files(venv)

    run_command(*install, "--no-deps", "--force-reinstall", f"git+{ROOT.as_uri()}")
    if read_installed_files(venv) != wheel_files:  # Identical files would repeat the same run.
        check_commands(venv, home)
