"""The stock firmware's log variables and parameters that the virtual Crazyflie has."""

from midge.link.virtual.table import Entry

_ANGLES = ("roll", "pitch", "yaw")
DUPLICATED_VARIABLES = {
    **{f"stabilizer.{name}": f"stateEstimate.{name}" for name in _ANGLES},
    **{f"kalman.state{axis}": f"stateEstimate.{axis.lower()}" for axis in "XYZ"},
}
"""Each variable that is a copy, and its source."""
VARIABLES = {
    **{f"stateEstimate.{name}": Entry() for name in ("x", "y", "z", "vx", "vy", "vz", *_ANGLES)},
    **{name: Entry() for name in DUPLICATED_VARIABLES},
    **{f"acc.{axis}": Entry(initial=float(axis == "z")) for axis in "xyz"},
    **{f"gyro.{axis}": Entry() for axis in "xyz"},
    **{f"kalman.varP{axis}": Entry() for axis in "XYZ"},
    **{f"ctrltarget.{axis}": Entry() for axis in "xyz"},
    **{f"controller.{name}": Entry() for name in _ANGLES},
    **{f"sys.{name}": Entry("uint8") for name in ("canfly", "isFlying", "isTumbled")},
    "supervisor.info": Entry("uint16"),
    "range.zrange": Entry("uint16"),
    "pm.vbat": Entry(initial=4.1),
    "pm.state": Entry("int8"),
}
"""In the firmware's units: metres, degrees (pitch is nose up), g, volts; the range is in mm."""
PARAMETERS = {
    **{f"deck.{name}": Entry("uint8", 1, True) for name in ("bcAI", "bcFlow2", "bcZRanger2")},
    "activeMarker.back": Entry("uint8", 3, is_persistent=True),
    "commander.enHighLevel": Entry("uint8"),
    "cpu.flash": Entry("uint16", 1024, True),
    "kalman.resetEstimation": Entry("uint8"),
    "pid_attitude.pitch_kd": Entry(is_persistent=True),
    "ring.effect": Entry("uint8", 6, is_persistent=True),
    "stabilizer.controller": Entry("uint8", 1),
    "stabilizer.estimator": Entry("uint8", 2),
    "stabilizer.stop": Entry("uint8"),
}
