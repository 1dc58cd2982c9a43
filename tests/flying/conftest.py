from contextlib import ExitStack

import pytest

from lockstep import run_in_lockstep
from midge.sim.serve import ServedDrone


@pytest.fixture
def create_rig(monkeypatch):
    """A function that takes `ServedDrone`'s arguments and returns its `Lockstep`."""

    def create_lockstep(*arguments, use_mock_radio=False, **options):
        drone = ServedDrone(*arguments, **{"seed": 1} | options)
        return stack.enter_context(run_in_lockstep(drone, monkeypatch, use_mock_radio))

    with ExitStack() as stack:
        yield create_lockstep
