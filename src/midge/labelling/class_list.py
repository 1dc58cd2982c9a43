"""The classes that a directory of frames is labelled with."""

from collections.abc import Sequence
from pathlib import Path

from midge.core.errors import MidgeError
from midge.core.files import read_text, write_file
from midge.datasets.samples import PALM
from midge.labelling.records import MAX_NAME_LENGTH, get_class_name, is_class_name
from midge.labelling.scene import Scene

CLASS_LIST_NAME = "classes.txt"


def read_class_list(directory: Path) -> list[str]:
    """Return the names in the class list of `directory`, which is empty if there is no file."""
    path = directory / CLASS_LIST_NAME
    lines = read_text(path).splitlines() if path.exists() else []
    return validate_class_names([line.strip() for line in lines if line.strip()], path)


def write_class_list(directory: Path, names: Sequence[str]) -> None:
    """Store `names` for `directory`. The default, `palm` alone, needs no file."""
    if list(names) != (read_class_list(directory) or [PALM]):
        write_file(directory / CLASS_LIST_NAME, "".join(f"{name}\n" for name in names))


def validate_class_names(names: Sequence[str], source: object) -> list[str]:
    """Return `names` without repetitions. Raises MidgeError, naming `source`, if one is invalid."""
    for name in names:
        if not is_class_name(name) or "," in name:
            raise MidgeError(
                f"{source}: a class name has 1 to {MAX_NAME_LENGTH} printable characters and no "
                f"comma, got {name!r:.60}"
            )
    return list(dict.fromkeys(names))


def list_review_classes(directory: Path, scenes: Sequence[Scene]) -> list[str]:
    """Return the class list of `directory`, then the other classes that `scenes` have boxes of."""
    names = {get_class_name(box) for x in scenes for frame in x.frames for box in frame.boxes}
    return list(dict.fromkeys([*read_class_list(directory), *sorted(names)])) or [PALM]
