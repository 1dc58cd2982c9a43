from pathlib import Path

import pytest

from midge.core.outputs import lock_output_directory

CHECK = "follow", "--check", "--seconds", 0.1, "--out", "logs", "--overwrite"


@pytest.mark.slow
def test_fly_overwrite_replaces_only_its_own_logs(create_rig, midge):
    rig, recording, health = create_rig(), Path("logs/flight.jsonl"), Path("logs/health.csv")
    health.parent.mkdir()
    health.write_text("my own table")
    recording.write_text('{"format":"midge flight","version":1}\n')
    status, _, stderr = rig.fly(midge, *CHECK)
    assert status == 2 and "logs/health.csv" in stderr
    assert health.read_text() == "my own table" and len(recording.read_text().splitlines()) == 1
    health.rename("logs/mine.csv")
    assert rig.fly(midge, *CHECK)[0] == 0
    assert len(recording.read_text().splitlines()) > 50 and Path("logs/mine.csv").exists()


def test_fly_refuses_directory_in_use_before_connecting(midge):
    with lock_output_directory(Path("logs")):
        status, _, stderr = midge("fly", *CHECK, "--uri", "udp://127.0.0.1:9")
    assert status == 2 and "in use" in stderr
