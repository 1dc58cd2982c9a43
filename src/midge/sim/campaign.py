"""Fly many seeds of any behaviour, on every core, and summarize their metrics."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from midge.core.errors import MidgeError
from midge.core.files import read_text, write_file
from midge.core.locks import create_partial_directory
from midge.core.outputs import OutputDirectory, open_output_directory
from midge.core.progress import track_progress
from midge.pilot.behaviour import Behaviour
from midge.pilot.loader import translate_user_errors
from midge.pilot.recording import RecordingPilot
from midge.sim.flight import Flight, Mission, fly
from midge.sim.intervals import compute_wilson_interval
from midge.sim.log import write_log
from midge.sim.plan import Metrics, Plan
from midge.sim.timeline import build_timeline
from midge.sim.video import VideoRecorder

FORMAT_VERSION = 1
SUMMARY_NAME = "summary.json"
_FLIGHT_SUFFIXES = (".jsonl", ".csv", ".png", ".mp4")


def fly_campaign(
    plan: Plan,
    runs: int = 1,
    out: Path | None = None,
    video: bool | None = None,
    overwrite: bool = False,
) -> Metrics:
    """Fly `runs` flights of `plan`, with seeds counting up from its own, and return the summary.

    Each flight writes its files to the directory `out`, if given. `video` None records only the
    first. `overwrite` allows replacing an earlier campaign.
    """
    if not out:
        if video:
            raise MidgeError("--video needs --out")
        return _fly_seeds(plan, runs, None, False)
    is_legacy = partial(_is_legacy_result, _read_legacy_seeds(out))
    with open_output_directory(out, overwrite, ["seed-*", SUMMARY_NAME], (), is_legacy) as output:
        summary = _fly_seeds(plan, runs, output, video)
        stored = {"version": FORMAT_VERSION, "plan": plan.to_json(), **summary}
        write_file(output.path / SUMMARY_NAME, json.dumps(stored, indent=2))
    return summary


def _read_legacy_seeds(directory: Path) -> set[int]:
    """Return the seeds that the summary in `directory` lists; none if it has no valid summary."""
    with contextlib.suppress(MidgeError, OSError, ValueError, KeyError, TypeError):
        flights = json.loads(read_text(directory / SUMMARY_NAME))["flights"]
        return {flight["seed"] for flight in flights}
    return set()


def _is_legacy_result(seeds: set[int], path: Path) -> bool:
    if path.name == SUMMARY_NAME:
        return bool(seeds)
    return path.suffix in _FLIGHT_SUFFIXES and path.stem in {f"seed-{seed}" for seed in seeds}


def _fly_seeds(
    plan: Plan, runs: int, output: OutputDirectory | None, video: bool | None
) -> Metrics:
    timing = plan.compute_timing()
    results = _iter_flights(plan, runs, output, video)
    flights = list(track_progress(results, "Flying", runs) if runs > 1 else results)
    collision_count = sum(flight["collided"] for flight in flights)
    return {
        "runs": runs,
        "collisions": collision_count,
        "collision_share_ci": compute_wilson_interval(collision_count, runs),
        "touched": _count_values(flights, "touched"),
        "troubles": _count_values(flights, "trouble"),
        "rate_hz": timing.rate_hz,
        "latency_ms": timing.latency_ms,
        **plan.summarize_flights(flights),
        "flights": flights,
    }


def _iter_flights(
    plan: Plan, runs: int, output: OutputDirectory | None, video: bool | None
) -> Iterator[Metrics]:
    """Yield each flight's metrics. Its files are published as it ends, and outlast an interrupt."""
    with create_partial_directory(output.directory) if output else contextlib.nullcontext() as out:
        jobs = (
            joblib.delayed(_fly_in_worker)(
                plan.declaration,
                plan,
                plan.seed + run,
                out,
                run == 0 if video is None else video,
                runs == 1,
            )
            for run in range(runs)
        )
        for flight in joblib.Parallel(min(runs, joblib.cpu_count()), return_as="generator")(jobs):
            if output and out:
                for path in out.glob(f"seed-{flight['seed']}.*"):
                    path.replace(output.get_path(path.name))
                output.publish_provisionally()
            yield flight


def _fly_in_worker(behaviour: Behaviour, *arguments: Any) -> Metrics:
    """Call `fly_seed`. Unpickling `behaviour` first loads the modules of the plan's class."""
    with translate_user_errors(behaviour.directory):
        return fly_seed(*arguments)


def fly_seed(
    plan: Plan, seed: int, out: Path | None = None, video: bool = False, progress: bool = False
) -> Metrics:
    """Fly the flight `seed` of `plan` and return its metrics. Its files go to `out`, if given."""
    mission_rng, flight_rng = np.random.default_rng(seed).spawn(2)
    mission = plan.create_mission(mission_rng)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        stem = out / f"seed-{seed}"
        with contextlib.ExitStack() as stack:
            pilot = RecordingPilot(mission.config, stem.with_suffix(".jsonl"))
            stack.callback(pilot.close)
            recorder = VideoRecorder(stem.with_suffix(".mp4"), mission.config)
            stack.callback(recorder.close)
            flight = fly(
                mission, flight_rng, pilot, recorder.add_snapshot if video else None, progress
            )
        write_log(flight.log, stem.with_suffix(".csv"))
        _write_report(plan, mission, flight, stem.with_suffix(".png"))
    else:
        flight = fly(mission, flight_rng, progress=progress)
    outcome = {"seed": seed, "collided": bool(flight.outcome.touched), **asdict(flight.outcome)}
    return outcome | plan.compute_metrics(mission, flight)


def _write_report(plan: Plan, mission: Mission, flight: Flight, path: Path) -> None:
    behaviour, colliders = plan.declaration, mission.world.compute_colliders(0)
    timeline = build_timeline(flight.steps, behaviour.perception, touched=flight.outcome.touched)
    report = plan.create_report(behaviour)
    report.write(flight.log, path, plan.title, timeline, mission.timing.delays_ms, colliders)


def _count_values(flights: Sequence[Mapping[str, Any]], key: str) -> dict[str, int]:
    return dict(Counter(flight[key] for flight in flights if flight[key]))
