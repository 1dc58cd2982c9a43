"""The outcome of one check, and what the checks compare a drone with."""

from dataclasses import dataclass
from enum import StrEnum

from midge.camera.lens import Lens
from midge.pilot.behaviour import Behaviour


class Result(StrEnum):
    """Only FAIL keeps the drone from flying. SKIP means that the check could not be made."""

    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


@dataclass(frozen=True)
class Verdict:
    """What a check found. A warning and a failure have a `remedy`."""

    result: Result
    detail: str
    remedy: str | None = None


@dataclass(frozen=True)
class Expectations:
    """What the user says that the drone should have."""

    behaviour: Behaviour
    is_any_builtin: bool
    """Whether the GAP8 may run another shipped behaviour than `behaviour`."""
    lens: Lens | None
