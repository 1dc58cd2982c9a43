"""Simulated following by each stream, beside following on board."""

import page
from flights import get_summary
from follow import METRIC_HEADERS, format_metrics

from midge.behaviours.follow.plan import FollowPlan

RUN_COUNT = 8


def measure_following():
    yield f"Rate | Typical delay, ms | {METRIC_HEADERS} | Error, against on board"
    onboard_error_m = get_summary(FollowPlan(), RUN_COUNT)["rms_error_m"]
    for rate in ("onboard", "nanocockpit", "wifi"):
        plan = FollowPlan(rate=rate)
        timing, error_m = plan.compute_timing(), get_summary(plan, RUN_COUNT)["rms_error_m"]
        yield (
            f"`{rate}`, {timing.rate_hz:.3g} Hz",
            round(timing.latency_ms),
            *format_metrics(plan, RUN_COUNT),
            f"{error_m / onboard_error_m - 1:+.0%}",
        )


if __name__ == "__main__":
    page.main(measure_following)
