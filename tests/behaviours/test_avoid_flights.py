import json
from pathlib import Path

import numpy as np
import pytest

from midge.behaviours.avoid.arena import LAYOUTS, Arena
from midge.behaviours.avoid.plan import AvoidPlan
from midge.sim.campaign import fly_seed


@pytest.mark.slow
def test_sim_avoid_explores_cluttered_arena_and_writes_files(midge):
    options = ("--seconds", 15, "--out", "r", "--no-video", "--json")
    status, stdout, _ = midge("sim", "avoid", *options)
    summary = json.loads(stdout)
    assert (status, summary["runs"], summary["collisions"], summary["rate_hz"]) == (0, 1, 0, 30)
    assert summary["distance_m"] == pytest.approx(15 * summary["mean_speed_mps"], rel=0.1)
    assert summary["mean_speed_mps"] > 0.35 and 0.04 < summary["coverage"] < 0.12
    assert summary["flights"][0]["landed"] and Path("r/seed-0.png").exists()
    assert not Path("r/seed-0.mp4").exists()
    assert midge("replay", "r/seed-0.jsonl", "--out", "again.png")[0] == 0


@pytest.mark.slow
def test_avoid_in_dead_end_turns_back():
    flight = fly_seed(AvoidPlan(scenario="dead-end", seconds=22), 0)
    assert flight["landed"] and flight["distance_m"] > 7


@pytest.mark.slow
def test_paper_preset_has_published_rate_and_speed(midge):
    options = ("--preset", "paper", "--scenario", "open", "--seconds", 6, "--json")
    summary = json.loads(midge("sim", "avoid", *options)[1])
    assert summary["rate_hz"] == 5.57 and summary["latency_ms"] > 100
    assert summary["mean_speed_mps"] == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("fault", ["silence", "repeated", "black", "white", "flipped"])
@pytest.mark.slow
def test_avoid_with_camera_fault_lands(fault):
    flight = fly_seed(AvoidPlan(scenario="open", seconds=16, rate="paper", fault=fault), 1)
    assert flight["landed"] and flight["trouble"] == "no_percepts"


def test_arena_has_documented_size_obstacles_and_coverage():
    for seed in range(3):
        arena = Arena(LAYOUTS["cluttered"], np.random.default_rng(seed))
        assert len(arena.obstacles) >= 15 and tuple(arena.size_m[:2]) == (8, 8)
        assert min(np.hypot(*collider.outline_m.T).min() for collider in arena.obstacles) > 0.5
    corridor = Arena(LAYOUTS["corridor"], np.random.default_rng(0))
    path_m = np.column_stack([np.linspace(-4.9, 4.9, 200), np.zeros(200)])
    assert corridor.compute_coverage(path_m) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        (("--scenario", "maze"), "cluttered"),
        (("--speed", 9), "--speed"),
        (("--model", "hand"), "flow"),
    ],
)
def test_sim_avoid_with_invalid_option_names_cause(midge, option, cause):
    status, _, stderr = midge("sim", "avoid", *option)
    assert status == 2 and cause in stderr
