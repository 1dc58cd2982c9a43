"""Runs the commands of docs/own-model.md, with tiny training runs."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from midge.labelling.scene import open_scenes

GUIDE = Path(__file__).parents[2] / "docs" / "own-model.md"
TINY = ("--epochs", 1, "--steps-per-epoch", 2, "--batch-size", 2, "--rendered-people", 2)
OVERRIDES = {"train": TINY, "sim": ("--class", "palm", "--seconds", 0.1, "--rate", "wifi")}


@pytest.mark.slow
def test_guide_commands_turn_frames_into_gap8_code(midge, frames, monkeypatch):
    def pass_last_frames(server):
        """Replace the interactive review: pass the last two open frames of each scene."""
        open_frames = [f for f in server.review.list_frames()["frames"] if f["state"] == "open"]
        selected_frames = sorted(open_frames, key=lambda frame: frame["name"])[-6:]
        server.review.save_decisions([frame | {"verdict": "pass"} for frame in selected_frames])

    monkeypatch.setattr("midge.labelling.server.ReviewServer.serve", pass_last_frames)
    monkeypatch.setattr("typer.launch", print)
    shutil.copy(frames / "hall/000002.png", "ball.png")
    blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    for line in "".join(blocks).splitlines():
        _, *arguments = shlex.split(line)
        status, _, stderr = midge(*arguments, *OVERRIDES.get(arguments[0], ()))
        assert status == 0, f"{line}: {stderr}"

    assert [scene.get_progress()["passed"] for scene in open_scenes(frames)] == [4, 4, 4]
    assert len({f.proposal.model for scene in open_scenes(frames) for f in scene.frames}) == 3
    metrics = json.loads(midge("eval", "data/round-2", "--model", "runs/round-2", "--json")[1])
    assert (metrics["set"], metrics["frames"], metrics["hit_rate"]) == ("test", 4, 1)
    assert Path("build/hand/network.o").read_bytes().startswith(b"\x7fELF")
