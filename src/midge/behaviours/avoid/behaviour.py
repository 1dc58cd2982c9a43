"""The declaration of `avoid`."""

from dataclasses import dataclass

from midge.pilot.behaviour import Behaviour, Preset
from midge.pilot.parameters import parameter
from midge.vision.perception import FlowVectors

MAX_CRUISE_MPS = 1.0


@dataclass(frozen=True)
class Parameters:
    """The settings of both laws."""

    cruise_mps: float = parameter(
        0.6,
        "The cruising speed in m/s.",
        limits=(0.01, MAX_CRUISE_MPS),
        option="speed",
        firmware_name="cruise",
    )


BEHAVIOUR = Behaviour(
    name="avoid",
    description="Take off, explore among obstacles by optical flow, and land.",
    perception=FlowVectors(),
    model="flow",
    controller="avoid_controller",
    parameters=Parameters,
    # The stream has a quarter of the frames that the GAP8 sees, and stalls.
    stream_parameters={"cruise_mps": 0.35},
    log_columns={"score": 1, "confidence": 1, "ahead_m": 1},
    hover_height_m=0.6,
    range_m=6.0,  # The reach of the occupancy grid.
    faces_person=False,
    plan="plan:AvoidPlan",
    presets={
        "paper": Preset(
            controller="avoid_paper_controller",
            model="nanoflownet",
            hover_height_m=0.5,
            rate="paper",
            parameters={"cruise_mps": 0.2},
        )
    },
)
