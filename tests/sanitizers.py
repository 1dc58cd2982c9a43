"""C for the drone, built and run on the PC under the address and undefined-behaviour sanitizers."""

import shutil
import subprocess

import pytest

_SANITIZER_OPTIONS = (
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
)


def build_sanitized(directory, files, *sources):
    """Write `files` to `directory` and build `sources` there.

    Returns a function that runs the program and returns the integers that it prints.
    """
    if not shutil.which("gcc"):
        pytest.skip("the address sanitizer needs gcc")
    for name, text in files.items():
        (directory / name).write_bytes(text)
    subprocess.run(
        ["gcc", "-O1", "-g", "-I.", *_SANITIZER_OPTIONS, *sources, "-lm"], cwd=directory, check=True
    )

    def run_program(*arguments):
        command, env = (
            [directory / "a.out", *map(str, arguments)],
            {"ASAN_OPTIONS": "detect_leaks=0"},
        )
        result = subprocess.run(command, capture_output=True, text=True, env=env)
        assert result.returncode == 0, result.stderr
        return [int(word) for word in result.stdout.split()]

    return run_program
