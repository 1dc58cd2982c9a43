import json
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from cflib.bootloader import Bootloader

from midge.camera.lens import HIMAX_TOP
from midge.camera.lens_file import write_lens
from midge.firmware import flashing
from midge.link.console import ConsoleMonitor

PACKAGE = Path(flashing.__file__).parents[1]
RADIO = "radio://0/80/2M/E7E7E7E7E7"


def read_sources(root, *patterns):
    paths = (path for pattern in patterns for path in root.glob(f"{pattern}/*.[ch]"))
    return {path.name: path.read_bytes() for path in paths}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("behaviour", "expected_settings"),
    [
        ("follow", ["KIND MESSAGE_BOXES", "PERCEPT_BYTES 40", "CAMERA_HZ 60"]),
        ("avoid", ["KIND MESSAGE_FLOW", "PERCEPT_BYTES 246", "CAMERA_HZ 30"]),
    ],
)
def test_export_copies_package_sources_and_lists_them(behaviour, expected_settings, midge):
    status, out, _ = midge("export", behaviour, "--out", "apps", "--json")
    assert status == 0 and json.loads(out)["cycles"] < 175e6 / json.loads(out)["camera_hz"]
    gap8, stm32 = Path("apps/gap8/midge"), Path("apps/stm32/src")
    stm32_sources = "firmware/c", "firmware/c/stm32", "pilot", "behaviours/[!_]*"
    generated = {"midge_behaviours.h", "follow_behaviour.h", "avoid_behaviour.h"}
    for directory, patterns, expected_generated in (
        (gap8, ("firmware/c", "firmware/c/gap8", "firmware/c/gap8/pmsis"), set()),
        (stm32, stm32_sources, generated),
    ):
        expected, actual = read_sources(PACKAGE, *patterns), read_sources(directory, ".")
        assert expected.items() < actual.items()
        assert actual.keys() - expected.keys() == {"midge_settings.h", *expected_generated}
    settings = set((gap8 / "midge_settings.h").read_text().splitlines())
    assert settings > {f"#define MIDGE_{line}" for line in expected_settings}
    assert {path.name for path in stm32.parent.iterdir()} == {
        *("Makefile", "Kbuild", "app-config", "README.md", "src")
    }
    flags, *lines = (stm32 / "Kbuild").read_text().splitlines()
    objects = [line.removeprefix("obj-y += ") for line in lines]
    assert flags == "ccflags-y += -O2 -Wno-error"
    config_lines = set(Path("apps/stm32/app-config").read_text().splitlines())
    assert "CONFIG_APP_PRIORITY=0" in config_lines
    assert config_lines > {
        f"# CONFIG_DECK_{deck} is not set" for deck in ("BCCAM", "LIGHTHOUSE", "LOCO", "USD")
    }
    assert objects == sorted(f"{path.stem}.o" for path in stm32.glob("*.c"))
    listed = {gap8.parent / w for w in (gap8 / "midge.mk").read_text().split() if "midge/" in w}
    assert all(path.exists() for path in listed) and listed > set(gap8.glob("*.c"))
    status, _, stderr = midge("export", behaviour, "--out", "apps")
    assert status == 2 and "--overwrite" in stderr


@pytest.mark.slow
def test_export_moves_stream_lens_to_app_window(midge):
    write_lens(Path("lens.json"), replace(HIMAX_TOP, centre_px=(80, 83)).resized(324, 244))
    assert (
        midge("export", "follow", "--out", "a", "--lens", "lens.json", "--hand-size", 0.2)[0] == 0
    )
    settings = Path("a/gap8/midge/midge_settings.h").read_text()
    assert "80.0000000f, 63.0000000f" in settings
    table = Path("a/stm32/src/midge_behaviours.h").read_text()
    assert "handSize, float, PARAM_FLOAT, 0.200000003f," in table


def test_export_with_wrong_model_kind_writes_nothing(midge):
    status, _, stderr = midge("export", "avoid", "--model", "hand", "--out", "apps")
    assert status == 2 and "not a flow network" in stderr and not Path("apps").exists()


@pytest.mark.slow
def test_export_refuses_source_that_shadows_firmware_header(midge):
    assert midge("new", "lamp")[0] == 0
    Path("lamp/config.h").touch()
    status, _, stderr = midge("export", "lamp", "--out", "apps")
    assert status == 2 and "config.h would shadow" in stderr and not Path("apps").exists()


@pytest.mark.parametrize(
    ("last_message", "stalls", "status", "expected_texts"),
    [
        ("Writing to bcAI:gap8 deck memory", True, 2, ["747,792 bytes", "99%", "no progress"]),
        ("Identifying deck to be updated", False, 2, ["no AI-deck"]),
        ("Deck bcAI:gap8 updated successful!", False, 0, ["Flashed 747,792 bytes"]),
    ],
)
def test_flash_reports_stall_missing_deck_or_success(
    last_message, stalls, status, expected_texts, midge, monkeypatch
):
    def flash_full(self, filename, targets, progress_cb):
        assert targets[0][:3] == ("deck", "bcAI:gap8", "fw")
        progress_cb(last_message, 99)
        finished.wait(60 * stalls)

    finished = threading.Event()
    monkeypatch.setattr(flashing, "_read_console", lambda *_: ConsoleMonitor())
    monkeypatch.setattr(Bootloader, "flash_full", flash_full)
    Path("app.img").write_bytes(bytes(747_792))
    result = midge("flash", "app.img", "--uri", RADIO, "--timeout", 2 if stalls else 60)
    finished.set()
    assert result[0] == status and all(text in result[1] + result[2] for text in expected_texts)
    assert "not a GAP8 flash image" in midge("flash", __file__, "--uri", RADIO)[2]
