"""Simulated flights of `avoid`."""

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

from midge.behaviours.avoid.arena import LAYOUTS
from midge.behaviours.avoid.plan import AvoidPlan
from midge.sim.faults import FAULTS

MAIN_RUN_COUNT, VARIANT_RUN_COUNT = 100, 6
METRIC_HEADERS = "Flights | Collisions | Distance, m | Speed, m/s | Coverage, %"


def format_metrics(plan, run_count):
    summary = get_summary(plan, run_count)
    return (
        run_count,
        summary["collisions"],
        f"{summary['distance_m']:,.0f}",
        f"{summary['mean_speed_mps']:.2f}",
        format_with_interval(
            summary["coverage"], summary["coverage_ci"], lambda x: f"{100 * x:.0f}"
        ),
    )


def measure_presets():
    yield f"Preset | {METRIC_HEADERS}"
    for preset in PRESETS:
        yield f"`{preset}`", *format_metrics(AvoidPlan.of(preset), MAIN_RUN_COUNT)


def measure_crossed():
    yield f"Law | Network | Rate | {METRIC_HEADERS}"
    choices = [
        *product(LAWS, ("flow", "nanoflownet"), ("onboard", "paper")),
        ("midge", "flow", "wifi"),
    ]
    for law, model, rate in choices:
        plan = AvoidPlan(law=law, model=model, rate=rate, seconds=60)
        rate_cell = f"`{rate}`, {plan.compute_timing().rate_hz:.3g} Hz"
        yield f"`{law}`", f"`{model}`", rate_cell, *format_metrics(plan, VARIANT_RUN_COUNT)


def measure_scenarios():
    yield f"Preset | Scenario | {METRIC_HEADERS}"
    for preset, name in product(PRESETS, list(LAYOUTS)[1:]):
        yield (
            f"`{preset}`",
            f"`{name}`",
            *format_metrics(AvoidPlan.of(preset, scenario=name), VARIANT_RUN_COUNT),
        )


def measure_wind():
    yield f"Wind, m/s | {METRIC_HEADERS} | Ended by the pilot"
    for wind_mps, run_count in WIND_RUN_COUNTS:
        plan = AvoidPlan(wind_mps=wind_mps, seconds=60)
        yield (
            wind_mps,
            *format_metrics(plan, run_count),
            sum(get_summary(plan, run_count)["troubles"].values()),
        )


def measure_faults():
    yield "Preset | Flights | Collisions | Landed | Refused take-off"
    for preset in PRESETS:
        plans = (AvoidPlan.of(preset, scenario="open", seconds=16, fault=name) for name in FAULTS)
        yield f"`{preset}`", *count_outcomes(plans, 2)


if __name__ == "__main__":
    page.main(measure_presets, measure_crossed, measure_scenarios, measure_wind, measure_faults)
