import json
from pathlib import Path

import pytest

from midge.behaviours.follow.plan import FollowPlan
from midge.sim import campaign
from midge.sim.campaign import fly_campaign, fly_seed
from midge.sim.replay import replay


@pytest.mark.slow
def test_seed_in_worker_process_repeats_exactly(midge):
    options = ("--seconds", 3, "--rate", "wifi", "--seed", 6, "--runs", 2, "--json")
    summary = json.loads(midge("sim", "follow", *options)[1])
    assert summary["flights"][1] == fly_seed(FollowPlan(seconds=3, rate="wifi"), 7)
    low_m, high_m = summary["rms_error_ci_m"]
    assert low_m < summary["rms_error_m"] < high_m


@pytest.mark.slow
def test_overwrite_removes_other_seeds_and_keeps_foreign_files(midge):
    options = ("sim", "follow", "--seconds", 0.1, "--rate", "paper", "--no-video", "--out", "f")
    assert midge(*options, "--scenario", "poster", "--seed", 1)[0] == 0
    Path("f/seed-7.csv").write_text("mine")
    assert midge(*options, "--overwrite")[0] == 0
    names = {path.name for path in Path("f").glob("seed-*")}
    assert names == {"seed-0.csv", "seed-0.jsonl", "seed-0.png", "seed-7.csv"}


@pytest.mark.slow
def test_campaign_interrupted_in_second_flight_keeps_first_flights_files(tmp_path, monkeypatch):
    def fly_or_interrupt(plan, seed, directory, *options):
        if seed == 0:
            return fly_seed(plan, seed, directory, *options)
        (directory / f"seed-{seed}.jsonl").write_text("incomplete")
        raise KeyboardInterrupt

    monkeypatch.setattr(campaign.joblib, "cpu_count", lambda: 1)
    monkeypatch.setattr(campaign, "fly_seed", fly_or_interrupt)
    directory, plan = tmp_path / "run", FollowPlan(scenario="poster", seconds=0.1, rate="paper")
    with pytest.raises(KeyboardInterrupt):
        fly_campaign(plan, 2, directory, video=False)
    names = {path.name for path in directory.rglob("s*")}
    assert names == {"seed-0.csv", "seed-0.jsonl", "seed-0.png"}
    assert replay(directory).largest_difference == 0
