"""Each of `midge doctor`'s verdicts, from healthy observations with one of them changed."""

from dataclasses import replace

import numpy as np
import pytest

from midge.camera.lens import HIMAX
from midge.camera.live import LiveFrame
from midge.firmware.apps import compute_behaviour_id
from midge.firmware.messages import DeckOptics, DeckStage, DeckStatus, SelfTest, StatusMessage
from midge.flying.doctor.observations import Observations, Window
from midge.flying.doctor.report import judge_observations
from midge.flying.doctor.verdict import Expectations, Result
from midge.link.console import ConsoleMonitor
from midge.pilot.enums import Failure
from midge.pilot.loader import load_behaviour

LENS = replace(HIMAX, focal_px=(92, 92), centre_px=(75, 66))
OPTICS = DeckOptics(92, 75, 66, *HIMAX.distortion[:2], 0.5)
STATE = DeckStatus.RUNNING, 2, DeckStage.RUNNING, SelfTest.PASSED
STATUS = StatusMessage(*STATE, 0, 1, 0, 16_660, 16_667, 9_000, 1_450_000, 1_400_000, OPTICS)
HEALTH = {"pm.vbat": 4.0, "supervisor.info": 8, "midge.deck": 1, "midge.stage": DeckStage.RUNNING}
HEALTH |= {"midge.stepMs": 14, "midge.delayMs": 25}
COUNTS = {"lateSteps": 1, "percepts": 120, "damaged": 1, "missed": 1}
WINDOW = Window(2000, 198, 30, COUNTS, 2000)


def create_frame(low, high):
    return LiveFrame(np.random.default_rng(0).integers(low, high, (122, 162), np.uint8), 0, 0, 0)


def list_findings(behaviour=None, lens=None, **changes):
    """Return the name, the result and the text of each warning and failure."""
    declaration = load_behaviour(behaviour or "follow")
    identity = "Crazyflie 2.1", "2026.08", 12, True, [], True, compute_behaviour_id(declaration)
    healthy = Observations(*identity, ConsoleMonitor(), False, health=HEALTH, window=WINDOW)
    healthy.deck_status, healthy.frame = STATUS, create_frame(60, 140)
    expectations = Expectations(declaration, behaviour is None, lens)
    checks = judge_observations(replace(healthy, **changes), expectations).checks
    findings = {name: v for name, v in checks.items() if v.result in (Result.WARN, Result.FAIL)}
    assert all(verdict.remedy for verdict in findings.values())
    return [(name, verdict.result, verdict.detail) for name, verdict in findings.items()]


def change_status(**changes):
    return {"deck_status": replace(STATUS, **changes)}


def change_counts(**changes):
    return {"window": replace(WINDOW, counts=COUNTS | changes)}


def change_deck(state, stage=DeckStage.SENSOR):
    return {"health": HEALTH | {"midge.deck": state, "midge.stage": stage}, "frame": None}


NO_TELEMETRY = {"health": {}, "window": None, "deck_status": None, "frame": None}


def test_healthy_drone_has_no_findings():
    assert list_findings() == list_findings("follow", LENS.resized(324, 244)) == []


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"crtp_version": 9}, "firmware warn CRTP 9"),
        ({"has_passed_boot_test": False}, "firmware fail power-on"),
        (NO_TELEMETRY | {"firmware_error": "does not log"}, "firmware fail does not log"),
        ({"behaviour_id": None}, "stm32_app fail not this midge's"),
        ({"missing_decks": ["the Flow deck"]}, "decks fail the Flow deck"),
        ({"health": HEALTH | {"supervisor.info": 64}}, "state fail locked"),
        ({"health": HEALTH | {"supervisor.info": 32}}, "state fail upright"),
        ({"pilot_failure": Failure.LOW_BATTERY}, "state fail battery"),
        ({"pilot_failure": Failure.RUNAWAY}, "state fail moves"),
        (NO_TELEMETRY | {"link_error": "no telemetry"}, "radio fail no telemetry"),
        ({"window": replace(WINDOW, estimate_count=100)}, "radio fail 50%"),
        ({"window": replace(WINDOW, max_gap_ms=700)}, "radio fail 700 ms"),
        (change_counts(lateSteps=30), "step_time fail 30 of 200"),
        (change_deck(DeckStatus.SILENT, 255), "gap8_app fail sends nothing"),
        (change_deck(DeckStatus.SILENT, DeckStage.CLUSTER), "gap8_app fail stage cluster"),
        (change_deck(DeckStatus.STARTING), "gap8_app fail stage sensor"),
        (change_deck(DeckStatus.CLOCK_FAILED), "gap8_app fail voltage"),
        (change_deck(DeckStatus.WRONG_VERSION), "gap8_app fail protocol version"),
        (change_deck(DeckStatus.WRONG_BEHAVIOUR), "gap8_app fail another behaviour"),
        ({"behaviour": "avoid"}, "gap8_app fail follow, not avoid"),
        (change_counts(percepts=100, missed=20), "uart fail 20 lost"),
        (change_counts(percepts=60), "uart warn expected 60"),
        (change_deck(DeckStatus.WRONG_FRAME_PERIOD), "camera fail not 16667 us"),
        (change_deck(DeckStatus.SETTINGS_REJECTED), "camera fail read back"),
        ({"frame": None, "frame_error": "stalled"}, "camera fail stalled"),
        ({"frame": create_frame(0, 20)}, "camera warn too dark"),
        ({"frame": create_frame(230, 255)}, "camera warn overexposed"),
        ({"frame": create_frame(98, 102)}, "camera warn blank"),
        (change_status(camera_restart_count=3), "camera warn failure: 3"),
        (change_deck(DeckStatus.NETWORK_FAILED), "self_test fail weights"),
        (change_status(measured_cycles=2_100_000), "cycles warn 1,400,000 emulated (+50.0%)"),
        ({"lens": HIMAX}, "lens fail not the one"),
        (change_status(optics=OPTICS._replace(focal_px=182)), "lens warn far from"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_fault_gives_one_finding(changes, expected):
    ((name, result, detail),) = list_findings(**changes)
    expected_name, expected_result, expected_text = expected.split(" ", 2)
    assert (name, result) == (expected_name, expected_result) and expected_text in detail
