"""The options of a real flight."""

from pathlib import Path
from typing import Any

from midge.core.errors import MidgeError
from midge.link.address import parse_address
from midge.pilot.limits import MAX_FLIGHT_S
from midge.pilot.loader import load_behaviour
from midge.pilot.parameters import validate_parameter_values
from midge.vision.perception import Boxes


class FlightPlan:
    """The validated options of `midge fly`."""

    def __init__(
        self,
        behaviour: str | Path,
        uri: str,
        stream: str | None = None,
        model: str | None = None,
        mediapipe: bool = False,
        lens: Path | None = None,
        bayer: bool = False,
        upside_down: bool = False,
        *,
        height_m: float | None = None,
        seconds: float | None = None,
        stays_grounded: bool = False,
        **parameters: Any,
    ) -> None:
        """Validate the options. `behaviour` is a name or a directory, and `parameters` are its own.

        Without a `stream`, the GAP8 runs the network. `seconds` count from take-off to the start of
        the landing; without them the drone flies until Ctrl-C or a low battery. With
        `stays_grounded` it is checked and monitored, but never armed.
        """
        self.behaviour = load_behaviour(behaviour)
        self.uri, self.stream, self.model, self.mediapipe = uri, stream, model, mediapipe
        self.lens, self.bayer, self.upside_down = lens, bayer, upside_down
        self.height_m, self.seconds, self.stays_grounded = height_m, seconds, stays_grounded
        self.parameters = validate_parameter_values(self.behaviour.parameter_list, parameters)
        if stream is not None:
            parse_address(stream)
        elif model or mediapipe or lens or bayer or upside_down:
            raise MidgeError(
                "--model, --mediapipe, --lens, --bayer and --upside-down go with --stream; "
                "on board, midge export fixes the model and the lens"
            )
        for entry in self.behaviour.parameter_list:
            if stream is None and entry.class_name and entry.name in self.parameters:
                raise MidgeError(
                    f"--{entry.option} goes with --stream; on board it belongs to the model, so "
                    "give it to midge build, and flash that image"
                )
        if uri.startswith("tcp://"):
            raise MidgeError(f"{uri}: WiFi stalls for too long to fly by; use the radio")
        if mediapipe and model:
            raise MidgeError("give --model or --mediapipe, not both")
        if mediapipe and not isinstance(self.behaviour.perception, Boxes):
            raise MidgeError(f"--mediapipe gives boxes, which {self.behaviour.name} does not take")
        if seconds is not None and not 0 < seconds <= MAX_FLIGHT_S:
            raise MidgeError(f"--seconds must be above 0 and at most {MAX_FLIGHT_S}, not {seconds}")
