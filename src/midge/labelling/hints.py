"""The shell command for the next step of labelling."""

import itertools
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from midge.core.errors import MidgeError
from midge.labelling.collect import assign_splits
from midge.labelling.scene import Scene


def suggest_collect_command(directory: Path, scenes: Sequence[Scene]) -> str:
    """Return a `midge data collect` command for `scenes` that runs from any working directory.

    `directory` is absolute. Raises MidgeError if no dataset can be collected yet.
    """
    options = []
    try:
        assign_splits(directory, scenes)
    except MidgeError:
        assign_splits(directory, scenes, val=0)
        options = ["--val", "0"]
    parent = Path("data").resolve()
    if parent.is_relative_to(directory):
        parent = directory.with_name(f"{directory.name}-data")
    candidates = (parent / f"round-{number}" for number in itertools.count(1))
    output_directory = next(itertools.filterfalse(os.path.lexists, candidates))
    arguments = [str(directory), "--out", str(output_directory), *options]
    return shlex.join(["midge", "data", "collect", *arguments])
