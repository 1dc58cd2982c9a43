"""A run's settings, which are stored in its directory for resuming."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from midge.core.errors import MidgeError, validate_choice
from midge.core.files import read_text, write_file
from midge.core.versioned import parse_versioned_json
from midge.nets.catalogue import ARCHITECTURES

FORMAT_VERSION = 1
SETTINGS_FILE = "settings.json"

Guidance = Literal["boundaries", "edges", "none"]


def _create_bounded_field(default: float | None, minimum: float = 0, maximum: float = 1e9) -> Any:
    return field(default=default, metadata={"ge": minimum, "le": maximum})


@dataclass(frozen=True)
class Settings:
    """The keys of settings.json and of recipes, as docs/training.md describes them.

    Use `recipes.settings_for` to get the defaults that suit an architecture.
    """

    data: str | None
    architecture: str = "hand"
    start_from: str | None = None
    backbone: str | None = None
    seed: int = _create_bounded_field(0)
    set_aside: float = _create_bounded_field(0.1, maximum=0.9)
    devices: int | None = _create_bounded_field(None, 1, 64)

    epochs: int = _create_bounded_field(75, 1)
    steps_per_epoch: int | None = _create_bounded_field(500, 1)
    batch_size: int = _create_bounded_field(64, 2, 4096)
    patience: int = _create_bounded_field(40, 1)
    optimiser: Literal["muon", "sgd", "adam"] = "muon"
    learning_rate: float = _create_bounded_field(0.006, maximum=10)
    weight_decay: float = _create_bounded_field(0.03, maximum=10)
    warmup_epochs: float = _create_bounded_field(0.6)
    warmup_momentum: float = _create_bounded_field(0.95, maximum=0.99)
    decay_share: float = _create_bounded_field(0.7, maximum=1)

    # Detectors.
    composed: bool = True
    classes: tuple[str, ...] = ()
    """Names, or ("all",). Empty means the dataset's palm class alone, as in release 0.1."""
    crops: str | None = None
    palm_crops: str | None = None
    teacher: str | None = None
    reuse: int = _create_bounded_field(1, 1, 64)
    rendered_people: int = _create_bounded_field(60_000, maximum=1e6)
    mined_by: str | None = None
    mined_views: int = _create_bounded_field(0, maximum=1e6)
    box: float = _create_bounded_field(1)
    cls: float = _create_bounded_field(1)
    dfl: float = _create_bounded_field(1)
    transforms: int = _create_bounded_field(7, maximum=7)
    translate: float = _create_bounded_field(0, maximum=0.9)
    scale: float = _create_bounded_field(0, maximum=0.9)
    shear: float = _create_bounded_field(0, maximum=45)
    perspective: float = _create_bounded_field(0, maximum=0.001)
    fliplr: float = _create_bounded_field(0, maximum=1)
    mosaic: float = _create_bounded_field(0, maximum=1)
    mixup: float = _create_bounded_field(0, maximum=1)
    close_mosaic: int = _create_bounded_field(10)

    # Flow networks.
    pictures: tuple[str, ...] = ()
    crop_size: tuple[int, int] = (128, 96)
    shrink: float | None = _create_bounded_field(None, 0.1, 100)
    augment: bool = True
    guidance: Guidance = "boundaries"

    @classmethod
    def from_values(cls, values: Mapping[str, Any], source: object) -> "Settings":
        """Return the settings in `values`. Raise MidgeError, naming `source`, if one is invalid."""
        import pydantic

        for name in values:
            validate_choice(
                name, [setting.name for setting in fields(cls)], f"{source}: the setting"
            )
        try:
            return pydantic.TypeAdapter(cls).validate_python(values)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            cause = f"{first['loc'][0]}: {first['msg'].lower()}"
            value = "" if first["type"] == "missing" else f", got {first['input']!r}"
            raise MidgeError(f"{source}: {cause}{value}") from None

    def save(self, run_directory: Path) -> None:
        """Write settings.json in `run_directory`."""
        stored = {"format": FORMAT_VERSION, **asdict(self)}
        write_file(run_directory / SETTINGS_FILE, json.dumps(stored, indent=2))

    @classmethod
    def load(cls, run_directory: Path) -> "Settings":
        """Read and validate settings.json in `run_directory`."""
        path = run_directory / SETTINGS_FILE
        description = "the settings of a run"
        with parse_versioned_json(read_text(path), FORMAT_VERSION, path, description) as stored:
            del stored["format"]
        settings = cls.from_values(stored, path)
        validate_choice(settings.architecture, ARCHITECTURES, f"{path}: the architecture")
        return settings
