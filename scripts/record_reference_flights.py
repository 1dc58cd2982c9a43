"""Rewrite the recordings in tests/pilot/reference after a deliberate change of the pilot.

Usage: python scripts/record_reference_flights.py [NAME ...]

Without a NAME, all recordings are rewritten.
"""

import lzma
import sys
import tempfile
from pathlib import Path

from midge import AvoidPlan, FollowPlan, fly_campaign
from midge.sim.plan import Plan

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "tests/pilot/reference"
PLANS: dict[str, Plan] = {
    "follow": FollowPlan.of("midge", seconds=4),
    "follow_paper": FollowPlan.of("paper", seconds=3),
    "avoid": AvoidPlan.of("midge", seconds=5),
    "avoid_paper": AvoidPlan.of("paper", seconds=5),
}


def record_flight(name: str) -> Path:
    """Simulate `PLANS[name]` and return the path of its compressed recording."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory, name)
        fly_campaign(PLANS[name], out=output_directory, video=False)
        recording = (output_directory / "seed-0.jsonl").read_bytes()
    path = REFERENCE_DIRECTORY / f"{name}.jsonl.xz"
    path.write_bytes(lzma.compress(recording))
    return path


if __name__ == "__main__":
    for name in sys.argv[1:] or PLANS:
        print(f"Wrote {record_flight(name)}")
