"""The options of `train` and `tune`. Their defaults come from the recipe or the architecture."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Architecture = Annotated[
    str | None,
    Argument(
        help="hand (the default), annotator, se-yolo, yolf, dwsconv or lightconv; flow, "
        "nanoflownet, nanoflownet-s, nanoflownet-stdc, nanoflownet-colour or flownet2-xs."
    ),
]
Data = Annotated[
    Path | None,
    Option(help="A YOLO dataset's YAML file or directory; or, optionally, flow pairs."),
]
StartFrom = Annotated[
    str | None, Option("--from", help="Fine-tune this shipped model, run or model.onnx.")
]
Recipe = Annotated[
    str | None,
    Option(help="thesis, thesis-tuned, paper-chairs, paper-things, or a YAML file of settings."),
]
Classes = Annotated[
    str | None,
    Option(help="The classes or poses to learn, such as ball,cone. Default: all classes."),
]
Crops = Annotated[
    Path | None,
    Option(
        help="Tight crops to paste, in a subdirectory for each class. Default: the dataset's crops."
    ),
]
PalmCrops = Annotated[
    Path | None,
    Option(help="A directory of tight palm crops to paste. Default: the dataset's palm_crops."),
]
Epochs = Annotated[int | None, Option(min=1)]
StepsPerEpoch = Annotated[int | None, Option(min=1)]
BatchSize = Annotated[int | None, Option(min=2, max=4096)]
RenderedPeople = Annotated[
    int | None,
    Option(min=0, help="Scenes to render. Default: 1 per 40 training frames, up to 60,000."),
]
