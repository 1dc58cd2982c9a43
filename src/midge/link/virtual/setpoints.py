"""The controller's setpoint, and decoders of the packets that carry one."""

import math
import struct
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Setpoint:
    """Three targets, each with a mode that names its unit. The default is motors off.

    x is forward, y left and z up; yaw is counter-clockwise. A tilt is the firmware's roll and
    pitch: right side down, and nose up. Its PID controller uses no feed-forward, so none is kept.
    """

    xy_mode: Literal[
        "position_m", "velocity_mps", "body_velocity_mps", "tilt_deg", "tilt_rate_dps"
    ] = "tilt_deg"
    xy: tuple[float, float] = (0.0, 0.0)
    z_mode: Literal["position_m", "velocity_mps", "thrust"] = "thrust"
    z: float = 0.0
    """Thrust is from 0 to 65,535."""
    yaw_mode: Literal["angle_deg", "rate_dps"] = "rate_dps"
    yaw: float = 0.0

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.xy, self.z, self.yaw))):
            raise ValueError(f"xy, z and yaw must be finite, got {self}")

    @classmethod
    def from_position(cls, x_m: float, y_m: float, z_m: float, yaw_deg: float) -> "Setpoint":
        """Return the setpoint for position (`x_m`, `y_m`, `z_m`) and heading `yaw_deg`."""
        return cls("position_m", (x_m, y_m), "position_m", z_m, "angle_deg", yaw_deg)

    @property
    def motors_on(self) -> bool:
        return self.z_mode != "thrust" or self.z > 0


_ALTITUDE_HOLD, _FULL_STATE, _POSITION, _VELOCITY, _HEIGHT, _HOVER, _MANUAL = 4, 6, 7, 8, 9, 10, 11
_LEGACY_TYPES = {1: _VELOCITY, 2: _HEIGHT, 5: _HOVER}
"""The current equivalent of each legacy packet type, whose yaw rate is clockwise."""


def decode_generic_setpoint(data: bytes) -> Setpoint:
    """Return the setpoint in `data`, a packet of the generic setpoint port.

    As in the firmware, the stop type and any unknown type turn the motors off.
    """
    packet_type, body = _LEGACY_TYPES.get(data[0], data[0]), data[1:]
    if packet_type == _FULL_STATE:
        x_mm, y_mm, z_mm, quaternion = struct.unpack("<3h12xI6x", body)
        return Setpoint.from_position(
            x_mm / 1000, y_mm / 1000, z_mm / 1000, _decode_yaw_deg(quaternion)
        )
    if packet_type == _MANUAL:
        roll, pitch, yaw, thrust, is_rate = struct.unpack("<3fH?", body)
        mode: Literal["tilt_deg", "tilt_rate_dps"] = "tilt_rate_dps" if is_rate else "tilt_deg"
        return Setpoint(mode, (roll, pitch), "thrust", thrust, "rate_dps", yaw)
    if packet_type not in (_ALTITUDE_HOLD, _POSITION, _VELOCITY, _HEIGHT, _HOVER):
        return Setpoint()
    x, y, third, fourth = struct.unpack("<4f", body)
    sign = -1 if data[0] in _LEGACY_TYPES else 1
    if packet_type == _POSITION:
        return Setpoint.from_position(x, y, third, fourth)
    if packet_type == _VELOCITY:
        return Setpoint("velocity_mps", (x, y), "velocity_mps", third, "rate_dps", sign * fourth)
    return Setpoint(
        "body_velocity_mps" if packet_type == _HOVER else "tilt_deg",
        (x, y),
        "velocity_mps" if packet_type == _ALTITUDE_HOLD else "position_m",
        fourth,
        "rate_dps",
        sign * third,
    )


class AttitudeDecoder:
    """A decoder of attitude packets, which ignores thrust until one has had zero thrust."""

    def __init__(self) -> None:
        self._is_thrust_unlocked = False

    def decode_setpoint(self, data: bytes) -> Setpoint:
        """Return the setpoint in `data`, a packet of roll, pitch, yaw rate and thrust."""
        roll, pitch, clockwise_dps, thrust = struct.unpack("<3fH", data)
        self._is_thrust_unlocked |= thrust == 0
        thrust = min(thrust, 60000) if self._is_thrust_unlocked and thrust >= 1000 else 0
        return Setpoint("tilt_deg", (roll, pitch), "thrust", thrust, "rate_dps", -clockwise_dps)


def _decode_yaw_deg(compressed_quaternion: int) -> float:
    """Return the yaw of `compressed_quaternion`.

    Two bits index the largest of x, y, z and w; each other component is a sign and nine bits.
    """
    fields = [compressed_quaternion >> shift & 1023 for shift in (20, 10, 0)]
    components = [
        (field & 511) / 511 / math.sqrt(2) * (-1 if field & 512 else 1) for field in fields
    ]
    components.insert(
        compressed_quaternion >> 30,
        math.sqrt(max(0, 1 - sum(component**2 for component in components))),
    )
    x, y, z, w = components
    return math.degrees(math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))
