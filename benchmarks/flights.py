"""Helpers of the benchmarks that fly simulated campaigns."""

from dataclasses import replace
from functools import cache

from midge.sim.campaign import fly_campaign

FIRST_SEED = 100
"""The pilots were tuned on seeds under 30 and from 1000."""
WIND_RUN_COUNTS = ((1.5, 10), (3, 30))
"""Mean speeds in m/s, and the number of flights at each."""
LAWS = PRESETS = ("midge", "paper")


@cache
def get_summary(plan, run_count):
    """Return the summary of `run_count` flights of `plan`, which are flown only once."""
    return fly_campaign(replace(plan, seed=FIRST_SEED), run_count)


def format_with_interval(value, interval, format_number):
    """Return the table cell of `value` and its confidence `interval`, which may each be None."""
    if value is None:
        return "none"
    bounds = f" ({'-'.join(map(format_number, interval))})" if interval else ""
    return format_number(value) + bounds


def count_outcomes(plans, run_count):
    """Return the number of flights of `plans`, and how many collided, landed and never took off."""
    flights = [flight for plan in plans for flight in get_summary(plan, run_count)["flights"]]
    collided_count, landed_count, take_off_count = (
        sum(flight[key] for flight in flights) for key in ("collided", "landed", "took_off")
    )
    return len(flights), collided_count, landed_count, len(flights) - take_off_count
