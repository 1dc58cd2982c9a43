"""A YOLO dataset's YAML file."""

from pathlib import Path
from typing import Any

import yaml

from midge.core.errors import MidgeError
from midge.core.files import read_text
from midge.core.versioned import validate_format_version
from midge.datasets.samples import SPLITS

FORMAT_KEY, FORMAT_VERSION = "midge_format", 1
"""The key and value that mark the YAML file of a dataset that midge wrote."""
MAX_YAML_BYTES = 2**20
KNOWN_KEYS = frozenset(
    [
        *(*SPLITS, "path", "names", "nc", "palms", "kpt_shape", FORMAT_KEY),
        *("channels", "download", "flip_idx", "kpt_names", "roboflow"),
    ]
)
"""The keys of the second row are accepted, but have no effect."""
_KEY_ALIASES = {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
    "classes": "names",
    "class_names": "names",
}


class _UniqueKeyLoader(yaml.SafeLoader):
    """A loader that rejects duplicate keys, of which PyYAML would keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in keys:
                    raise ValueError(f"line {key.start_mark.line + 1} repeats the key {key.value}")
                keys.add(key.value)
        return super().construct_mapping(node, deep)


def read_settings(file: Path) -> dict[str, Any]:
    """Return the settings of `file`, with keys in lower case and aliases resolved."""
    try:
        if file.is_file() and file.stat().st_size > MAX_YAML_BYTES:
            raise MidgeError(
                f"{file}: over the limit of {MAX_YAML_BYTES >> 20} MiB for a YAML file"
            )
        content = yaml.load(read_text(file), _UniqueKeyLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise MidgeError(f"{file}: not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise MidgeError(f"{file}: expected the keys train, val and names")
    settings = {str(key): value for key, value in content.items()}
    for key in list(settings):
        standard_key = _KEY_ALIASES.get(key.lower(), key.lower())
        is_class_count = standard_key == "names" and isinstance(settings[key], int)
        if standard_key in KNOWN_KEYS and not settings.get(standard_key) and not is_class_count:
            settings[standard_key] = settings.pop(key)
    version = settings.get(FORMAT_KEY, FORMAT_VERSION)
    if isinstance(version, list | dict):  # YAML aliases can make its repr exhaust the memory.
        version = f"a {type(version).__name__}"
    validate_format_version(version, FORMAT_VERSION, file)
    return settings


def list_yaml_files(directory: Path) -> list[Path]:
    """Return the YAML files in `directory`; only data.yaml if there is one."""
    if (directory / "data.yaml").exists():
        return [directory / "data.yaml"]
    return sorted(directory.glob("[!.]*.[yY]*[mM][lL]"))


def find_dataset_yaml(directory: Path) -> Path | None:
    """Return the YAML file in `directory` that names splits."""
    files = [file for file in list_yaml_files(directory) if read_settings(file).keys() & SPLITS]
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise MidgeError(f"{directory} has several dataset files; specify one of: {names}")
    return files[0] if files else None
