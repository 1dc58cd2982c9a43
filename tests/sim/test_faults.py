import pytest

from midge.behaviours.follow.plan import FollowPlan
from midge.sim.campaign import fly_seed
from midge.sim.faults import FAULTS

EXPECTED_FAILURES = {
    "silence": "no_percepts",
    "repeated": "no_percepts",
    "battery": "low_battery",
    "nan": "no_estimate",
    "runaway": "runaway",
    "reset": "runaway",
    "dark-floor": "runaway",
}


@pytest.mark.parametrize("law", ["midge", "paper"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_follow_with_fault_hovers_or_lands_with_expected_failure(fault, law):
    flight = fly_seed(FollowPlan(seconds=4, law=law, rate="paper", fault=fault), 2)
    assert (flight["touched"], flight["trouble"]) == (None, EXPECTED_FAILURES.get(fault))
    took_off = fault != "dark-floor"
    assert flight["took_off"] == flight["landed"] == (flight["locked_fraction"] > 0) == took_off
