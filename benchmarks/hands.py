"""The palm detectors: their metrics on public images, and distances to rendered hands."""

import json
from collections import deque

import numpy as np
import page

from midge.behaviours.follow.scenarios import SCENARIOS
from midge.behaviours.follow.world import RAISED_FROM_S, FollowWorld
from midge.camera.images import read_image
from midge.camera.lens import HIMAX
from midge.compiler.profile import profile_network
from midge.evaluation.hands import evaluate_hands
from midge.pilot.binding import STEP_MS, Pilot, create_state
from midge.pilot.config import create_config
from midge.pilot.enums import Phase
from midge.pilot.loader import load_behaviour
from midge.scene.render import Pose
from midge.sim.camera import MOUNT_HEIGHT_M, Camera
from midge.vision.hands import HandDetector, decode_hands

TRAINING_CORE_MINUTES = {"hand": 302, "se-yolo": 68, "yolf": 251, "dwsconv": 62, "lightconv": 60}
"""From the model cards."""
PALM_SETS = ("hagrid_near", "hagrid_far", "eduart")
PERCEPT_DELAY_MS = 60
PERSON_COUNT, FIRST_SEED = 500, 100
DISTANCES_M, CALIBRATED_AT_M = (0.3, 0.5, 0.75, 1.0, 1.5, 2.0), 0.5


def format_percent(*fractions):
    return " / ".join(f"{100 * fraction:.1f}" for fraction in fractions)


def measure_models(data):
    yield (
        "Model | M cycles | Training, core-minutes | Threshold | Hit rate | False alarms "
        "| Fists, lowered | Fitness | Mean fitness | In float"
    )
    for name, minutes in TRAINING_CORE_MINUTES.items():
        int8, threshold = evaluate_hands(data / "hands", name)
        unquantized, _ = evaluate_hands(data / "hands", name, unquantised=True)
        sets, float_sets = ([results[key] for key in PALM_SETS] for results in (int8, unquantized))
        yield (
            f"`{name}`",
            f"{profile_network(HandDetector(name).network).cycles / 1e6:.2f}",
            minutes,
            threshold,
            format_percent(*(metrics.hit_rate for metrics in sets)),
            format_percent(int8["rooms"].false_alarms),
            format_percent(*(metrics.unwanted_rate for metrics in sets)),
            format_percent(*(metrics.fitness for metrics in sets)),
            *(
                format_percent(np.mean([metrics.fitness for metrics in part]))
                for part in (sets, float_sets)
            ),
        )


def replay_real_flight(directory, detector):
    """Return the frame count, the false alarm count, and whether the pilot started to follow.

    The pilot takes off from a rest that is prepended to the recorded states, and gets each percept
    PERCEPT_DELAY_MS after its exposure.
    """
    index = [json.loads(line) for line in (directory / "frames.jsonl").read_text().splitlines()[1:]]
    percepts = [
        detector.compute_percept(read_image(directory / entry["file"]))[0] for entry in index
    ]
    alarm_count = sum(
        len(decode_hands(percept, detector.threshold).boxes) > 0 for percept in percepts
    )
    time_s, *columns = np.loadtxt(directory / "state.csv", delimiter=",", skiprows=1).T
    columns[-1] = np.unwrap(columns[-1])
    config = create_config(load_behaviour("follow"))
    settings = config.settings
    settings.score_threshold, settings.hover_height_m, settings.range_m = (
        detector.threshold,
        0.3,
        50,
    )
    pending = deque((round(1000 * e["exposed_s"]), p) for e, p in zip(index, percepts, strict=True))
    pilot, has_followed = None, False
    for now_ms in range(0, pending[-1][0] + 2 * PERCEPT_DELAY_MS, STEP_MS):
        values = [np.interp(now_ms / 1000, time_s, column) for column in columns]
        if pilot is None or pilot.phase in (Phase.LANDING, Phase.GROUNDED):
            pilot = create_airborne_pilot(config, values, now_ms)
        angles_rad = dict(zip(("roll_rad", "pitch_rad", "yaw_rad"), values[6:], strict=True))
        state = create_state(
            position_m=values[:3], velocity_mps=values[3:6], battery_v=4, **angles_rad
        )
        pilot.step(state, now_ms)
        while pending and pending[0][0] + PERCEPT_DELAY_MS <= now_ms:
            exposure_ms, percept = pending.popleft()
            pilot.see(percept, exposure_ms, exposure_ms, now_ms)
        has_followed |= pilot.phase == Phase.FOLLOWING
    return len(index), alarm_count, has_followed


def create_airborne_pilot(config, values, now_ms):
    """Return a pilot that has climbed to the position in `values` by `now_ms`."""
    pilot, (x_m, y_m, z_m) = Pilot(config), values[:3]
    heights_m = np.r_[np.zeros(60), np.linspace(0, z_m, 150)]
    for step, height_m in enumerate(heights_m, -len(heights_m)):
        time_ms = now_ms + step * STEP_MS
        state = create_state(position_m=[x_m, y_m, height_m], yaw_rad=values[-1], battery_v=4)
        pilot.step(state, time_ms)
        pilot.see(np.zeros(1, np.uint8), step, time_ms, time_ms)
        pilot.take_off()
    return pilot


def measure_real_flights(data):
    yield "Flights | Frames | False alarms, % | Flights that start to follow"
    detector = HandDetector()
    directories = sorted(path.parent for path in (data / "flights").glob("*/state.csv"))
    frame_count, alarm_count, follow_count = np.sum(
        [replay_real_flight(directory, detector) for directory in directories], axis=0
    )
    yield len(directories), frame_count, f"{100 * alarm_count / frame_count:.2f}", follow_count


def iter_diagonals_rad(seed, detector):
    """Yield the box's diagonal from each of DISTANCES_M, then from CALIBRATED_AT_M 1 s later.

    The camera points at the palm of the person `seed`. NaN means that the best box is not on it.
    """
    rng, zeros = np.random.default_rng(seed), np.zeros(3)
    world = FollowWorld(SCENARIOS["wander"], 0.4, 5, rng)
    camera = Camera(world, rng)
    for distance_m, raised_s in [*((value_m, 1) for value_m in DISTANCES_M), (CALIBRATED_AT_M, 2)]:
        time_s = RAISED_FROM_S + raised_s
        drone = Pose(
            world.get_state(time_s).truth["palm_m"] - (distance_m, 0, MOUNT_HEIGHT_M), np.eye(3)
        )
        boxes = detector.detect(camera.capture(time_s, drone, zeros, zeros)).boxes
        corners_px = boxes[0].reshape(2, 2) if len(boxes) else np.zeros((2, 2))
        is_on_palm = np.abs(corners_px.mean(axis=0) - camera.lens.centre_px).max() < 15
        yield np.linalg.norm(np.subtract(*HIMAX.compute_rays(corners_px))) if is_on_palm else np.nan


def measure_distances():
    yield "Distance, m | Found, % | Median error, % | With the hand calibrated, %"
    detector = HandDetector()
    seeds = range(FIRST_SEED, FIRST_SEED + PERSON_COUNT)
    *measured_rad, calibration_rad = np.array(
        [list(iter_diagonals_rad(seed, detector)) for seed in seeds]
    ).T
    default_m = create_config(load_behaviour("follow"), "paper").parameters["hand_diagonal_m"]
    sizes_m = (default_m, calibration_rad * CALIBRATED_AT_M)
    for distance_m, diagonals_rad in zip(DISTANCES_M, measured_rad, strict=True):
        errors = (
            np.nanmedian(np.abs(size_m / diagonals_rad / distance_m - 1)) for size_m in sizes_m
        )
        yield (
            distance_m,
            format_percent(np.isfinite(diagonals_rad).mean()),
            *map(format_percent, errors),
        )


if __name__ == "__main__":
    page.main(measure_distances, on_data=[measure_models, measure_real_flights])
