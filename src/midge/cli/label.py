"""`midge label`: propose boxes for recorded frames."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from midge.cli import options
from midge.cli.output import print_errors, print_json, print_table
from midge.core.errors import escape_control_characters

if TYPE_CHECKING:
    from midge.labelling.scene import Scene


def run_command(
    frames: options.Frames,
    model: options.NamedModel = "hand",
    threshold: options.Threshold = None,
    classes: Annotated[
        str | None,
        typer.Option(
            help="The classes to label, such as ball,cone; or all of the model's. Stored."
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Propose boxes for review. Existing decisions are never changed.

    Example: midge label frames --model runs/round-1
    """
    from midge.labelling.propose import label

    result = label(frames, model, threshold, options.parse_classes(classes))
    if json:
        scenes = {scene.name: scene.get_progress() for scene in result.scenes}
        print_json({"proposed": result.proposal_count, "scenes": scenes, "errors": result.errors})
    else:
        print_progress(result.scenes)
        argument = f"./{frames}" if str(frames).startswith("-") else str(frames)
        next_command = shlex.join(["midge", "review", argument])
        print(
            "\n"
            + escape_control_characters(
                f"Labelled {result.proposal_count:,} frames. Next: {next_command}"
            )
        )
    if result.errors:
        print_errors(result.errors)
        raise typer.Exit(2)


def print_progress(scenes: "Sequence[Scene]") -> None:
    """Print a table of the frame counts of `scenes` by review state."""
    rows = [(scene.name, scene.get_progress()) for scene in scenes]
    if len(rows) > 1:
        rows.append(("all", {key: sum(counts[key] for _, counts in rows) for key in rows[0][1]}))
    print_table(
        ["scene", "frames", "with a box", "to review", "passed", "failed", "discarded"],
        ([name, *(f"{count:,}" for count in counts.values())] for name, counts in rows),
    )
