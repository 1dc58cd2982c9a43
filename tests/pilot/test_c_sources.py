"""The shipped C, built with strict warnings and fuzzed under the sanitizers."""

from pathlib import Path

import pytest

from midge.core import toolchain
from midge.pilot.loader import list_builtin_names, load_behaviour
from midge.pilot.sources import add_behaviour_sources, read_pilot_sources
from sanitizers import build_sanitized

pytestmark = pytest.mark.slow
WARNING_OPTIONS = ["-std=c99", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror"]


@pytest.fixture(scope="module")
def shipped_files():
    files = read_pilot_sources()
    for name in list_builtin_names():
        files = add_behaviour_sources(files, load_behaviour(name))
    return files


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory, shipped_files):
    names = [name for name in shipped_files if name.endswith(".c")]
    main_path = Path(__file__).with_name("fuzz_pilot.c")
    return build_sanitized(tmp_path_factory.mktemp("fuzzer"), shipped_files, main_path, *names)


def test_shipped_c_builds_without_warnings(shipped_files):
    assert toolchain.compile_sources(shipped_files, [*toolchain.HOST_LIBRARY, *WARNING_OPTIONS])


@pytest.mark.parametrize("controller", ["follow", "follow_paper", "avoid", "avoid_paper"])
def test_pilot_with_random_input_keeps_limits(fuzzer, controller):
    *step_counts, _ = fuzzer(controller, 60_000 if controller == "avoid" else 300_000)
    assert sum(count > 600 for count in step_counts) >= 5


def test_pilot_with_hostile_controller_keeps_limits_and_lands(fuzzer):
    *step_counts, failure_count = fuzzer("hostile", 300_000)
    assert min(step_counts) > 600 and failure_count >= 20
