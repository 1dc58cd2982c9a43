"""The colours of flight reports and videos. Each has one meaning in every panel."""

from midge.pilot.enums import Phase

DRONE, DRONE_ESTIMATE = "#0059a8", "#56b4e9"
TARGET, TARGET_ESTIMATE = "#c43c00", "#f0a30a"
CONTROLLER = "#000000"
"""Setpoints, and the values that a controller logs."""
NEUTRAL = "#808080"
"""Raw scores, thresholds, events and delays."""
OBSTACLE = "#c8c8c8"
GAP = "#e7298a"
PHASES = {
    Phase.GROUNDED: "#cdbb9c",
    Phase.TAKING_OFF: "#c5b0dd",
    Phase.HOLDING: "#ece75f",
    Phase.FOLLOWING: "#1b9e77",
    Phase.EXPLORING: "#7fbf4d",
    Phase.LANDING: "#6a3d9a",
}
