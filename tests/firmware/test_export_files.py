"""What `export` does to the files that are already in its output directory."""

import multiprocessing
import os
import signal

import pytest

from midge.core.errors import MidgeError
from midge.core.files import write_files
from midge.core.manifest import MANIFEST_NAME
from midge.core.outputs import open_output_directory
from midge.firmware import export
from midge.firmware.apps import SETTINGS_COMMENT, Apps
from midge.firmware.export import export_apps

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def apps():
    return Apps.of("follow")


@pytest.fixture(scope="module")
def expected_files(apps, tmp_path_factory):
    directory = tmp_path_factory.mktemp("apps")
    export_apps(apps, directory)
    return read_files(directory)


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_NAME)
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def test_overwrite_removes_previous_export_and_keeps_user_files(apps, expected_files, tmp_path):
    with open_output_directory(tmp_path, False, []) as output:
        write_files(output.path, {"stm32/src/old.c": "", "gap8/midge/network/network_l3.bin": "1"})
    user_files = {"stm32/src/mine.c": b"mine", "gap8/midge/notes.txt": b"notes"}
    write_files(tmp_path, user_files)
    export_apps(apps, tmp_path, overwrite=True)
    assert read_files(tmp_path) == expected_files | user_files


def test_overwrite_replaces_export_without_manifest(apps, expected_files, tmp_path):
    legacy_files = {
        "stm32/app-config": "CONFIG_APP_ENABLE=y\nCONFIG_APP_PRIORITY=1\n"
        "CONFIG_APP_STACKSIZE=600\n",
        "stm32/src/midge_settings.h": SETTINGS_COMMENT,
        "stm32/src/avoid.c": "old",
        "gap8/midge/network/network_l3.bin": "old",
    }
    write_files(tmp_path, legacy_files | {"stm32/src/mine.c": "mine"})
    export_apps(apps, tmp_path, overwrite=True)
    assert read_files(tmp_path) == expected_files | {"stm32/src/mine.c": b"mine"}


@pytest.mark.parametrize("name", ["stm32/app-config", "gap8/midge/main.c"])
def test_overwrite_refuses_to_replace_user_file(name, apps, tmp_path):
    write_files(tmp_path, {name: "mine"})
    with pytest.raises(MidgeError, match=f"{name} is a file that midge did not write"):
        export_apps(apps, tmp_path, overwrite=True)
    assert read_files(tmp_path) == {name: b"mine"}


def test_export_refuses_directory_in_use(apps, tmp_path):
    with open_output_directory(tmp_path, False, []), pytest.raises(MidgeError, match="in use"):
        export_apps(apps, tmp_path, overwrite=True)


@pytest.mark.parametrize("has_previous_export", [False, True])
def test_killed_export_changes_nothing_and_blocks_nothing(
    has_previous_export, apps, expected_files, tmp_path
):
    def export_until_killed():
        export.write_stm32_app = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        export_apps(Apps.of("follow", hand_diagonal_m=0.2), tmp_path, overwrite=True)

    if has_previous_export:
        export_apps(apps, tmp_path)
    process = multiprocessing.get_context("fork").Process(target=export_until_killed)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    visible = {name: data for name, data in read_files(tmp_path).items() if name[0] != "."}
    assert visible == (expected_files if has_previous_export else {})
    export_apps(apps, tmp_path, overwrite=has_previous_export)
    assert read_files(tmp_path) == expected_files
