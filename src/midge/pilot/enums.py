"""The pilot's phases and failure reasons, with the values of signals.h."""

from enum import IntEnum

from midge.pilot.native import constants


class Phase(IntEnum):
    """What the pilot is doing."""

    GROUNDED = constants.PILOT_GROUNDED
    TAKING_OFF = constants.PILOT_TAKING_OFF
    HOLDING = constants.PILOT_HOLDING
    FOLLOWING = constants.PILOT_FOLLOWING
    LANDING = constants.PILOT_LANDING
    EXPLORING = constants.PILOT_EXPLORING


class Failure(IntEnum):
    """Why take-off was refused, or why the pilot landed without a request."""

    NONE = constants.PILOT_NONE
    NO_ESTIMATE = constants.PILOT_NO_ESTIMATE
    RUNAWAY = constants.PILOT_RUNAWAY
    LOW_BATTERY = constants.PILOT_LOW_BATTERY
    NO_PERCEPTS = constants.PILOT_NO_PERCEPTS
    OUT_OF_BOUNDS = constants.PILOT_OUT_OF_BOUNDS
    NO_CLIMB = constants.PILOT_NO_CLIMB
    BAD_LIMITS = constants.PILOT_BAD_LIMITS
    CONTROLLER_FAILED = constants.PILOT_CONTROLLER_FAILED
