"""Read the pilot's setpoints."""

from midge.pilot.binding import Setpoint


def get_targets(setpoint: Setpoint) -> list[float]:
    """Return the target of `setpoint` on x, y and z: m/s where it is `by_velocity`, else metres."""
    axes = zip(setpoint.by_velocity, setpoint.velocity_mps, setpoint.position_m, strict=True)
    return [velocity if by_velocity else position for by_velocity, velocity, position in axes]
