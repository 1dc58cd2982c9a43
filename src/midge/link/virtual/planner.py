"""The high-level commander: take-off, go-to, landing and uploaded trajectories."""

import errno
import math
import struct
from typing import NamedTuple

import numpy as np

from midge.core.arrays import Floats
from midge.link.virtual.setpoints import Setpoint
from midge.link.virtual.trajectories import (
    Trajectory,
    create_kinematic_state,
    decode_compressed_pieces,
    decode_pieces,
    plan_trajectory,
)

_SET_GROUP_MASK, _STOP, _LEGACY_GO_TO, _LEGACY_START, _DEFINE, _TAKE_OFF, _LAND = 0, *range(3, 9)
_GO_TO, _START = 12, 13
_MOTION_COMMANDS = (_LEGACY_GO_TO, _LEGACY_START, _TAKE_OFF, _LAND, _GO_TO, _START)
_REJECTED = 1
_MAX_DEFINITION_COUNT, _IN_MEMORY = 31, 1


class _Definition(NamedTuple):
    location: int
    is_compressed: bool
    offset: int
    piece_count: int


class Planner:
    """The state of the high-level commander. Uploaded trajectories are in `memory`."""

    def __init__(self, memory: bytearray) -> None:
        self._memory = memory
        self._definitions: dict[int, _Definition] = {}
        self._trajectory: Trajectory | None = None
        self._start_s, self._is_landing, self._group_mask = 0.0, False, 0

    @property
    def is_active(self) -> bool:
        return self._trajectory is not None

    def is_finished(self, now_s: float) -> bool:
        """Return whether no trajectory is in progress at `now_s`."""
        return self._trajectory is None or now_s >= self._start_s + self._trajectory.duration_s

    def stop(self) -> None:
        """Discard the trajectory."""
        self._trajectory, self._is_landing = None, False

    def compute_setpoint(self, now_s: float) -> Setpoint:
        """Return the trajectory's setpoint at `now_s`, or motors off if there is no trajectory."""
        if self._is_landing and self.is_finished(now_s):
            self.stop()
        if self._trajectory is None:
            return Setpoint()
        x_m, y_m, z_m, yaw_rad = self._trajectory.evaluate_state(now_s - self._start_s)[0].tolist()
        return Setpoint.from_position(x_m, y_m, z_m, math.degrees(yaw_rad))

    def execute_command(self, request: bytes, estimate: Floats, now_s: float, can_fly: bool) -> int:
        """Execute `request` at `now_s`, and return 0 or the firmware's error number.

        `estimate` is the drone's estimated kinematic state. Motion is rejected unless `can_fly`.
        """
        command, group_mask, body = request[0], request[1], request[2:]
        if command == _SET_GROUP_MASK:
            self._group_mask = group_mask
            return 0
        if command == _DEFINE and (trajectory_id := request[1]) < _MAX_DEFINITION_COUNT:
            self._definitions[trajectory_id] = _Definition(*struct.unpack("<B?IB", body))
            return 0
        if command not in (_STOP, *_MOTION_COMMANDS):
            return errno.ENOEXEC
        if command != _STOP and not can_fly:
            return errno.EBUSY
        if group_mask and not group_mask & self._group_mask:
            return 0
        if (command == _TAKE_OFF and self.is_active) or (command == _LAND and self._is_landing):
            return _REJECTED
        if command == _STOP:
            self.stop()
            return 0
        if command in (_LEGACY_GO_TO, _LEGACY_START):
            body = body[:1] + b"\0" + body[1:]  # The current command has one more flag.
        trajectory = self._trajectory
        start = trajectory.evaluate_state(now_s - self._start_s) if trajectory else estimate.copy()
        if command in (_LEGACY_START, _START):
            return self._start_uploaded_trajectory(body, start[0], now_s)
        if command in (_TAKE_OFF, _LAND):
            height_m, yaw_rad, keeps_yaw, duration_s = struct.unpack("<ff?f", body)
            goal = np.array([*start[0, :2], height_m, start[0, 3] if keeps_yaw else yaw_rad])
            start, linear = create_kinematic_state(start[0]), False
        else:
            relative, linear, *pose, duration_s = struct.unpack("<??5f", body)
            goal = pose + relative * start[0]
        self._trajectory = _plan_motion(start, goal, duration_s, linear)
        self._start_s, self._is_landing = now_s, command == _LAND
        return 0

    def _start_uploaded_trajectory(self, body: bytes, pose: Floats, now_s: float) -> int:
        is_relative, aligns_yaw, is_reversed, identifier, time_scale = struct.unpack("<???Bf", body)
        definition = self._definitions.get(identifier)
        if not definition or definition.location != _IN_MEMORY:
            return 0  # The firmware reports no error.
        data = bytes(self._memory[definition.offset :])
        if not definition.is_compressed:
            trajectory = decode_pieces(data, definition.piece_count)
        elif time_scale == 1 and not is_reversed:
            trajectory = decode_compressed_pieces(data)
        else:
            return errno.ENOEXEC
        trajectory = trajectory.scale_time(time_scale, is_reversed)
        if is_relative:
            # The firmware turns neither a reversed nor a compressed trajectory.
            aligns_yaw &= not (is_reversed or definition.is_compressed)
            trajectory = trajectory.move_start(pose, aligns_yaw)
        self._trajectory, self._start_s, self._is_landing = trajectory, now_s, False
        return 0


def _plan_motion(start: Floats, goal: Floats, duration_s: float, linear: bool) -> Trajectory:
    if not np.isfinite([*goal, duration_s]).all():
        raise ValueError(f"goal and duration_s must be finite, got {goal} and {duration_s}")
    goal[3] = start[0, 3] + math.remainder(goal[3] - start[0, 3], math.tau)
    start[3], end = 0, create_kinematic_state(goal)
    if linear and duration_s > 0:
        rates = (goal - start[0]) / duration_s
        start, end = create_kinematic_state(start[0], rates), create_kinematic_state(goal, rates)
    return plan_trajectory(start, end, duration_s)
