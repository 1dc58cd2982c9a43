"""The `midge tune` command."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from midge.cli import options
from midge.cli import training_options as shared
from midge.cli.output import print_json
from midge.core.errors import escape_control_characters, require_training_extra


def run_command(
    out: Annotated[
        Path, Option(help="The study's directory and name. An existing study is resumed.")
    ],
    architecture: shared.Architecture = None,
    data: shared.Data = None,
    start_from: shared.StartFrom = None,
    recipe: shared.Recipe = None,
    classes: shared.Classes = None,
    crops: shared.Crops = None,
    palm_crops: shared.PalmCrops = None,
    trials: Annotated[
        int, Option(min=1, help="The total number of finished trials to reach.")
    ] = 30,
    storage: Annotated[
        str | None, Option(help="A database URL, for workers on several machines.")
    ] = None,
    epochs: shared.Epochs = None,
    steps_per_epoch: shared.StepsPerEpoch = None,
    batch_size: shared.BatchSize = None,
    rendered_people: shared.RenderedPeople = None,
    json: options.Json = False,
) -> None:
    """Search a detector's training settings, and write the best as a recipe for train.

    Example: midge tune --from hand --data hands/data.yaml --out runs/study
    """
    require_training_extra("tuning")
    from midge.training.recipes import settings_for
    from midge.training.tune import tune

    settings = settings_for(
        recipe,
        architecture=architecture,
        data=data,
        start_from=start_from,
        classes=options.split_names(classes),
        crops=crops,
        palm_crops=palm_crops,
        epochs=epochs,
        steps_per_epoch=steps_per_epoch,
        batch_size=batch_size,
        rendered_people=rendered_people,
        devices=1,
    )
    result = tune(settings, out, trials, storage, lambda line: print(line, file=sys.stderr))
    if json:
        print_json(asdict(result))
    else:
        print(f"Best validation fitness of {result.trials} trials: {result.fitness:.3f}")
        gains = ", ".join(f"{gain:+.3f}" for gain in result.gains) or "none"
        outcome = "its" if result.is_tuned else "the initial"
        print(f"Its gains on new seeds: {gains}. The recipe has {outcome} settings.")
        print(
            escape_control_characters(f"Wrote {result.recipe}; give it to midge train as --recipe")
        )
