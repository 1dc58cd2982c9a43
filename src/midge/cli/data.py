"""`midge data`: the commands that create and check datasets."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from midge.cli import options
from midge.cli.output import print_errors, print_json, print_table
from midge.core.errors import MidgeError, escape_control_characters

if TYPE_CHECKING:
    from midge.curation.report import Report

app = typer.Typer(
    help="Create and check datasets for detectors.\n\nExample: midge data check hands",
    no_args_is_help=True,
    rich_markup_mode=None,
)
Sets = Annotated[list[Path], Argument(help="YOLO datasets: YAML files or directories.")]
Out = Annotated[Path, Option(help="The output directory.")]
Background = Annotated[
    float | None,
    Option(min=0, max=1, help="The maximum fraction of images without a box. Default: keep all."),
]
Scene = Annotated[
    str | None,
    Option(help="A regular expression that matches the scene in a file name, such as '(.*)_'."),
]
Val = Annotated[float, Option(min=0, max=1, help="The fraction of images in the val split.")]
Test = Annotated[float, Option(min=0, max=1, help="The fraction of images in the test split.")]


@app.command("collect")
def collect_frames(
    frames: options.Frames,
    out: Out,
    val: Val = 0.1,
    test: Test = 0.1,
    background: Background = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Create a dataset from the frames that passed review. A scene's split is permanent.

    Example: midge data collect frames --out data/round-1
    """
    from midge.labelling.collect import collect

    _print_report(collect(frames, out, val, test, background, overwrite), json)


@app.command("convert")
def convert_dataset(
    kind: Annotated[Literal["freihand", "sun2012", "hagrid", "coco", "voc"], Argument()],
    source: Annotated[Path, Argument(help="The unpacked dataset's directory, or a JSON file.")],
    out: Out,
    pictures: Annotated[
        Path | None, Option(help="The image directory, if it is not in SOURCE.")
    ] = None,
    palm: Annotated[
        list[str] | None,
        Option(help="For hagrid, coco and voc: a class that forms the only target."),
    ] = None,
    preset: Annotated[
        Literal["midge", "paper"],
        Option(help="For freihand: paper labels every hand as a palm, in a square box."),
    ] = "midge",
    scene: Scene = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Convert a published dataset to a YOLO dataset of downscaled grayscale images.

    Example: midge data convert hagrid downloads/hagrid --out data/hagrid
    """
    from midge.curation.convert import convert
    from midge.curation.formats.source import Source

    if palm and kind in ("freihand", "sun2012"):
        raise MidgeError(f"--palm applies to hagrid, coco and voc, not to {kind}")
    if preset == "paper" and kind != "freihand":
        raise MidgeError(f"--preset paper applies to freihand, not to {kind}")
    dataset_source = Source(source, pictures, palm or (), preset == "paper")
    _print_report(convert(kind, dataset_source, out, scene, overwrite), json)


@app.command("merge")
def merge_datasets(
    sets: Sets,
    out: Out,
    background: Background = None,
    scene: Scene = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Merge datasets. Every image stays in its split.

    Example: midge data merge data/freihand data/sun --background 0.1 --out data/freisun
    """
    from midge.curation.combine import merge

    _print_report(merge(sets, out, background, scene, overwrite), json)


@app.command("split")
def split_datasets(
    sets: Sets,
    out: Out,
    val: Val = 0.1,
    test: Test = 0.1,
    background: Background = None,
    scene: Scene = None,
    seed: Annotated[int, Option(min=0)] = 0,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Pool datasets and reassign their splits, with no scene in two splits.

    Example: midge data split export --scene '(.*)_frame' --out data/mine
    """
    from midge.curation.combine import split

    _print_report(split(sets, out, val, test, background, scene, seed, overwrite), json)


@app.command("check")
def check_dataset(
    data: Annotated[Path, Argument(help="A YOLO dataset: its YAML file or directory.")],
    scene: Scene = None,
    json: options.Json = False,
) -> None:
    """Summarise a dataset, and report invalid rows, corrupt images and leaks between splits.

    Example: midge data check hands/data.yaml
    """
    from midge.curation.check import check

    _print_report(check(data, scene), json)


def _print_report(report: "Report", json: bool) -> None:
    if json:
        print_json(asdict(report))
    else:
        rows = [
            [
                name,
                *(f"{count:,}" for key, count in asdict(counts).items() if key != "classes"),
                f"{counts.backgrounds / max(counts.pictures, 1):.0%}",
            ]
            for name, counts in report.splits.items()
        ]
        print_table(["", "images", "scenes", "targets", "other boxes", "backgrounds", ""], rows)
        names = dict.fromkeys(name for x in report.splits.values() for name in x.classes)
        if len(names) > 1:
            print()
            print_table(
                ["class", *report.splits],
                ([n, *(f"{x.classes.get(n, 0):,}" for x in report.splits.values())] for n in names),
            )
        if heights := report.palm_heights_px:
            low, median, high = (f"{height:.0f}" for height in heights)
            print(f"\nBox height in camera pixels: median {median}, 90% from {low} to {high}.")
        for note in report.notes:
            print(escape_control_characters(f"Note: {note}"))
    if report.errors:
        print_errors(report.errors)
        raise typer.Exit(2)
