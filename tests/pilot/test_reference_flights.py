"""After a deliberate change of the pilot, run scripts/record_reference_flights.py."""

import lzma
from pathlib import Path

import pytest

from midge.pilot.enums import Phase
from midge.pilot.recording import replay_steps
from midge.sim.replay import replay


@pytest.mark.parametrize("law", ["midge", "paper"])
@pytest.mark.parametrize(
    ("behaviour", "active_phase"), [("follow", Phase.FOLLOWING), ("avoid", Phase.EXPLORING)]
)
def test_reference_flight_replays_to_recorded_setpoints(tmp_path, behaviour, active_phase, law):
    name = behaviour if law == "midge" else f"{behaviour}_{law}"
    compressed_path = Path(__file__).with_name("reference") / f"{name}.jsonl.xz"
    path = tmp_path / "flight.jsonl"
    path.write_bytes(lzma.decompress(compressed_path.read_bytes()))

    result = replay(path)
    assert (result.differing, result.steps) == (0, path.read_text().count('"step"'))
    steps = list(replay_steps(path))
    assert (steps[0].config.behaviour.name, steps[0].config.law) == (behaviour, law)
    assert {Phase.TAKING_OFF, active_phase, Phase.LANDING} <= {step.status.phase for step in steps}
