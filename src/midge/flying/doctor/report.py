"""Run every check on a drone, and save the report."""

import json
import platform
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from midge.camera.images import write_image
from midge.camera.lens_file import read_lens
from midge.core.outputs import open_output_directory
from midge.firmware.apps import move_to_middle_window
from midge.flying.bench import connect_to_bench
from midge.flying.doctor import deck_checks, drone_checks
from midge.flying.doctor.observations import Observations, observe_drone
from midge.flying.doctor.verdict import Expectations, Result, Verdict
from midge.link.stream import Stream
from midge.pilot.binding import Pilot
from midge.pilot.config import create_config
from midge.pilot.loader import list_builtin_names, load_behaviour

FORMAT_VERSION = 1
REPORT_NAME, FRAME_NAME = "report.json", "frame.png"
_CHECKS = {
    "firmware": drone_checks.check_firmware,
    "stm32_app": drone_checks.check_stm32_app,
    "decks": drone_checks.check_decks,
    "esp32": drone_checks.check_esp32,
    "state": drone_checks.check_state,
    "radio": drone_checks.check_radio,
    "step_time": drone_checks.check_step_time,
    "gap8_app": deck_checks.check_gap8_app,
    "uart": deck_checks.check_uart,
    "camera": deck_checks.check_camera,
    "self_test": deck_checks.check_self_test,
    "cycles": deck_checks.check_cycles,
    "lens": deck_checks.check_lens,
}


@dataclass(frozen=True)
class Diagnosis:
    """The verdict of each check by its name, and the facts behind them."""

    checks: dict[str, Verdict]
    observations: Observations

    @property
    def has_passed(self) -> bool:
        return all(verdict.result is not Result.FAIL for verdict in self.checks.values())

    def format_summary(self) -> dict[str, object]:
        """Return the keys that `midge doctor --json` and the report share."""
        status = self.observations.deck_status
        return {
            "passed": self.has_passed,
            "checks": {name: asdict(verdict) for name, verdict in self.checks.items()},
            "measured_cycles": status and status.measured_cycles,
            "emulated_cycles": status and status.emulated_cycles,
        }


def diagnose_drone(
    uri: str,
    out: Path,
    overwrite: bool = False,
    behaviour: str | Path | None = None,
    lens: Path | None = None,
    stream: str | None = None,
) -> Diagnosis:
    """Check the drone at `uri` without arming it, and write the report to the directory `out`.

    The drone should have `behaviour`, by default either shipped one, and the lens file `lens`.
    With `stream`, HOST:PORT, the camera is checked over WiFi. Raises MidgeError if the drone does
    not answer or is flying.
    """
    builtin = load_behaviour(list_builtin_names()[0])
    expectations = Expectations(
        builtin if behaviour is None else load_behaviour(behaviour),
        behaviour is None,
        read_lens(lens) if lens else None,
    )
    if expectations.lens:
        move_to_middle_window(expectations.lens)  # This refuses another camera's lens.
    source, pilot = None if stream is None else Stream(stream), Pilot(create_config(builtin))
    with open_output_directory(out, overwrite, [REPORT_NAME, FRAME_NAME], [lens]) as output:
        with connect_to_bench(uri) as crazyflie:
            source = source and replace(source, diagnose=crazyflie.console_monitor.diagnose_deck)
            observations = observe_drone(crazyflie, pilot, source)
        diagnosis = judge_observations(observations, expectations)
        report = json.dumps(_format_report(diagnosis), indent=2)
        output.get_path(REPORT_NAME).write_text(f"{report}\n")
        if observations.frame:
            write_image(output.get_path(FRAME_NAME), observations.frame.image)
    return diagnosis


def judge_observations(observations: Observations, expectations: Expectations) -> Diagnosis:
    """Return the verdicts of all checks on `observations`."""
    checks = {name: check(observations, expectations) for name, check in _CHECKS.items()}
    return Diagnosis(checks, observations)


def _format_report(diagnosis: Diagnosis) -> dict[str, object]:
    """The report omits the drone's address and the frame, so that it can be shared."""
    observations = diagnosis.observations
    status, window = observations.deck_status, observations.window
    return {
        "format": FORMAT_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {
            **{package: version(package) for package in ("midge", "cflib")},
            "python": platform.python_version(),
            "system": platform.platform(),
        },
        **diagnosis.format_summary(),
        "behaviour_id": observations.behaviour_id,
        "deck_status": status and asdict(status) | {"optics": status.optics._asdict()},
        "window": window and asdict(window),
        "log_variables": observations.health,
        "console": observations.console.list_public_lines(),
    }
