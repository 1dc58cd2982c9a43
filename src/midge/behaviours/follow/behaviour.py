"""The declaration of `follow`."""

from dataclasses import dataclass

from midge.pilot.behaviour import Behaviour, Preset
from midge.pilot.parameters import parameter
from midge.vision.perception import Boxes

from .hand_size import MAX_DIAGONAL_M, MIN_DIAGONAL_M


@dataclass(frozen=True)
class Parameters:
    """The settings of both laws."""

    hand_diagonal_m: float = parameter(
        0,
        "The diagonal of the palm's box in metres, from midge hand-size. 0 measures it in flight.",
        limits=(MIN_DIAGONAL_M, MAX_DIAGONAL_M),
        option="hand-size",
        firmware_name="handSize",
    )
    turning: bool = parameter(False, "Turn toward the hand.", option="turn", firmware_name="turn")
    target_class: int = parameter(
        0,
        "The model's class to follow; its first if it has no palm.",
        limits=(0, 255),
        option="class",
        firmware_name="target",
        class_name="palm",
    )
    object_diagonal_m: float = parameter(
        0,
        "For any class but a hand: the real diagonal of its box in metres.",
        limits=(0.08, 2.5),
        option="object-size",
        firmware_name="objectSize",
    )


BEHAVIOUR = Behaviour(
    name="follow",
    description="Take off, follow a raised palm or another object, and land.",
    perception=Boxes(),
    model="hand",
    controller="follow_controller",
    parameters=Parameters,
    log_columns={"score": 1, "confidence": 1, "hand_estimate_m": 3, "hand_diagonal_m": 1},
    hover_height_m=1.25,
    plan="plan:FollowPlan",
    presets={
        "paper": Preset(
            controller="follow_paper_controller",
            model="yolf",
            hover_height_m=1.25,
            rate="paper",
            parameters={"hand_diagonal_m": 0.25},
        )
    },
)
