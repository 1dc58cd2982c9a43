"""The `midge train` command."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from midge.cli import options
from midge.cli import training_options as shared
from midge.cli.output import print_json
from midge.core.errors import MidgeError, escape_control_characters, require_training_extra
from midge.training.settings import Guidance, Settings


def run_command(
    architecture: shared.Architecture = None,
    data: shared.Data = None,
    start_from: shared.StartFrom = None,
    recipe: shared.Recipe = None,
    pictures: Annotated[
        list[Path] | None, Option(help="A directory of images to texture synthetic flow pairs.")
    ] = None,
    classes: shared.Classes = None,
    crops: shared.Crops = None,
    palm_crops: shared.PalmCrops = None,
    teacher: Annotated[
        str | None, Option(help="A detector with the same classes, whose outputs are distilled.")
    ] = None,
    backbone: Annotated[
        Path | None, Option(help="For the annotator: ResNet-18's weights, as .safetensors.")
    ] = None,
    guidance: Annotated[
        Guidance | None, Option(help="The training target of a flow network's detail head.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The run directory. Default: a new one in runs/.")
    ] = None,
    resume: Annotated[
        Path | None, Option(help="Resume the run in this directory, with its stored settings.")
    ] = None,
    epochs: shared.Epochs = None,
    steps_per_epoch: shared.StepsPerEpoch = None,
    batch_size: shared.BatchSize = None,
    learning_rate: Annotated[float | None, Option(min=0)] = None,
    patience: Annotated[
        int | None, Option(min=1, help="Stop after this many epochs without a better fitness.")
    ] = None,
    rendered_people: shared.RenderedPeople = None,
    devices: Annotated[
        int | None,
        Option(min=1, help="The number of GPUs, or of CPU processes. Default: every GPU."),
    ] = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    json: options.Json = False,
) -> None:
    """Train a detector or a flow network, on your data and on synthetic scenes.

    Example: midge train --from hand --data hands/data.yaml --out runs/mine
    """
    require_training_extra("training")
    from midge.core.outputs import has_files, reserve_run_directory
    from midge.training.recipes import settings_for

    overrides = {
        "architecture": architecture,
        "data": data,
        "start_from": start_from,
        "pictures": pictures,
        "classes": options.split_names(classes),
        "crops": crops,
        "teacher": teacher,
        "palm_crops": palm_crops,
        "backbone": backbone,
        "guidance": guidance,
        "epochs": epochs,
        "steps_per_epoch": steps_per_epoch,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "patience": patience,
        "rendered_people": rendered_people,
        "devices": devices,
        "seed": seed,
    }
    if resume:
        if out or recipe or any(value is not None for value in overrides.values()):
            raise MidgeError(
                "--resume must be used alone; to continue with other settings, use --from"
            )
        settings = Settings.load(resume)
    else:
        if out and has_files(out):
            raise MidgeError(f"{out} already holds results: choose another --out or --resume it")
        settings = settings_for(recipe, **overrides)

    from midge.training.run import train

    named_directory = resume or out
    with (
        nullcontext(named_directory)
        if named_directory
        else reserve_run_directory(settings.architecture)
    ) as run_directory:
        model = train(settings, run_directory)
    if json:
        print_json({"model": str(model), "run": str(run_directory)})
    else:
        print(escape_control_characters(f"Wrote {model}"))
