"""Resolution of the paths in a YOLO dataset's files, as written by exporters and other machines."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

from midge.core.errors import MidgeError
from midge.core.files import read_text
from midge.datasets.diagnostics import Diagnostics


def normalize_unicode(name: str) -> str:
    """Return `name` in NFC form. macOS stores file names decomposed: é as e and an accent."""
    return normalize("NFC", name)


def read_image_list(file: Path, diagnostics: Diagnostics) -> Iterator[Path]:
    """Yield the image paths that `file` lists. Each missing one is an error in `diagnostics`."""
    roots = [file.parent, file.parent.parent, Path()]
    for line_number, line in enumerate(read_text(file).splitlines(), 1):
        if entry := line.strip().strip('"'):
            with diagnostics.collect_errors():
                yield resolve_path(entry, roots, f"{file}, line {line_number}")


def normalize_separators(entry: object) -> Path:
    """Return `entry` as a path, with backslashes as separators. A list or a map becomes "?"."""
    return Path("?" if isinstance(entry, list | dict) else str(entry).replace("\\", "/"))


def resolve_path(entry: object, roots: list[Path], location: str) -> Path:
    """Return the first existing variant of the path `entry`, relative to one of `roots`.

    Raises MidgeError if there is none, naming `location`, where `entry` was read.
    """
    path = normalize_separators(entry)
    variants, suffixes = [path], [Path(*path.parts[start:]) for start in range(1, len(path.parts))]
    if PureWindowsPath(path).anchor:  # An absolute path, possibly of another machine.
        variants += [suffix for suffix in suffixes if str(suffix).lower() != "images"]
    elif path.parts[:1] == ("..",):  # Roboflow prefixes each split with a spurious ../.
        variants = suffixes[:1] + variants
    elif path.parts[:1] == ("data",):  # CVAT's lists have a data/ prefix that its archives lack.
        variants += suffixes[:1]
    if not str(path).isascii():
        variants += [Path(normalize_unicode(str(variant))) for variant in variants]
        variants += [Path(normalize("NFD", str(variant))) for variant in variants]
    for candidate in (root / spelling for root in roots for spelling in variants):
        if candidate.exists():
            return candidate
    has_escape = not str(path).isprintable()
    hint = "; between double quotes, write / for each backslash" * has_escape
    raise MidgeError(f"{location}: {path} does not exist{hint}")
