"""Simulated flights of `follow`."""

from itertools import product

import page
from flights import (
    LAWS,
    PRESETS,
    WIND_RUN_COUNTS,
    count_outcomes,
    format_with_interval,
    get_summary,
)

from midge.behaviours.follow.decoy_worlds import DECOYS
from midge.behaviours.follow.plan import FollowPlan
from midge.behaviours.follow.scenarios import SCENARIOS
from midge.sim.faults import FAULTS

MAIN_RUN_COUNT, VARIANT_RUN_COUNT, FAULT_RUN_COUNT = 24, 13, 2
RATES = ("onboard", "paper", "wifi")
MODELS = ("hand", "yolf")
METRIC_HEADERS = "Flights | Collisions | Locked, % | RMS error, m"


def format_metrics(plan, run_count):
    summary = get_summary(plan, run_count)
    return (
        run_count,
        summary["collisions"],
        format_with_interval(
            summary["locked_fraction"], summary["locked_fraction_ci"], lambda x: f"{100 * x:.1f}"
        ),
        format_with_interval(summary["rms_error_m"], summary["rms_error_ci_m"], "{:.3f}".format),
    )


def measure_crossed():
    yield f"Law | Network | Rate | Size given | {METRIC_HEADERS}"
    for law, model in product(LAWS, MODELS):
        rates = [*((rate, False) for rate in RATES), (FollowPlan.of(law).rate, True)]
        for rate, calibrate in rates:
            plan = FollowPlan(law=law, model=model, rate=rate, calibrate=calibrate)
            rate_cell = f"`{rate}`, {plan.compute_timing().rate_hz:.3g} Hz"
            yield (
                f"`{law}`",
                f"`{model}`",
                rate_cell,
                "yes" if calibrate else "no",
                *format_metrics(plan, MAIN_RUN_COUNT),
            )


def measure_conditions():
    yield f"Condition | {METRIC_HEADERS} | Nearest to the palm, m | Following, s a flight"
    rows = [
        ("Default", FollowPlan(), MAIN_RUN_COUNT),
        *(
            (f"`--hand-length {m}`", FollowPlan(hand_length_m=m), VARIANT_RUN_COUNT)
            for m in (0.12, 0.23)
        ),
        *((f"`--wind {mps}`", FollowPlan(wind_mps=mps), count) for mps, count in WIND_RUN_COUNTS),
        *(
            (f"`--scenario {name}`", FollowPlan(scenario=name), VARIANT_RUN_COUNT)
            for name in DECOYS
        ),
    ]
    for name, plan, run_count in rows:
        summary = get_summary(plan, run_count)
        nearest = format_with_interval(summary["min_distance_m"], None, "{:.2f}".format)
        yield (
            name,
            *format_metrics(plan, run_count),
            nearest,
            f"{summary['following_s'] / run_count:.1f}",
        )


def measure_scenarios():
    yield f"Preset | Scenario | {METRIC_HEADERS}"
    for preset, name in product(PRESETS, list(SCENARIOS)[1:]):
        yield (
            f"`{preset}`",
            f"`{name}`",
            *format_metrics(FollowPlan.of(preset, scenario=name), VARIANT_RUN_COUNT),
        )
    yield (
        "`midge --turn`",
        "`wander`",
        *format_metrics(FollowPlan.of("midge", turning=True), VARIANT_RUN_COUNT),
    )


def measure_speeds():
    yield f"Preset | Network | Speed, m/s | {METRIC_HEADERS}"
    for speed in (1.0, 1.2, 1.5):
        yield (
            "`midge`",
            "`hand`",
            speed,
            *format_metrics(FollowPlan(speed_mps=speed), VARIANT_RUN_COUNT),
        )
    for model, speed in product(MODELS, (0.3, 0.5, 0.6)):
        plan = FollowPlan.of("paper", model=model, speed_mps=speed)
        yield "`paper`", f"`{model}`", speed, *format_metrics(plan, MAIN_RUN_COUNT)


def measure_faults():
    yield "Preset | Network | Flights | Collisions | Landed | Refused take-off"
    for preset, model in [("midge", "hand"), *product(["paper"], MODELS)]:
        plans = (FollowPlan.of(preset, model=model, seconds=8, fault=name) for name in FAULTS)
        yield f"`{preset}`", f"`{model}`", *count_outcomes(plans, FAULT_RUN_COUNT)


if __name__ == "__main__":
    page.main(
        measure_conditions, measure_crossed, measure_scenarios, measure_speeds, measure_faults
    )
