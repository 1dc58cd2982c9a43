"""The reader of every JSON document that midge stores with a format version."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from midge.core.errors import MidgeError

PARSE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
"""What decoding damaged JSON, or converting its fields, can raise."""


def validate_format_version(version: object, max_version: int, source: object) -> None:
    """Raise MidgeError, naming `source`, unless `version` is an integer in [1, `max_version`]."""
    if type(version) is not int or version < 1:
        raise MidgeError(
            f"{source}: the format version must be a positive integer, got {version!r}"
        )
    if version > max_version:
        raise MidgeError(
            f"{source} was written by a newer midge: its format is {version}, and this release "
            f"reads up to {max_version}"
        )


@contextmanager
def parse_versioned_json(
    text: str | bytes, max_version: int, source: object, description: str
) -> Iterator[dict[str, Any]]:
    """Yield the object in `text`, whose key "format" must be at most `max_version`.

    Convert its fields inside the block. An error there, such as a missing key or a wrong type,
    becomes a MidgeError that names `source` and the expected `description`, such as "a lens file".
    """
    with convert_parse_errors(source, description):
        document = json.loads(text)
        validate_format_version(document["format"], max_version, source)
        yield document


@contextmanager
def convert_parse_errors(source: object, description: str) -> Iterator[None]:
    """Turn the block's parsing errors into a MidgeError that names `source` and `description`."""
    try:
        yield
    except PARSE_ERRORS as error:
        cause = f"no key {error}" if isinstance(error, KeyError) else error
        raise MidgeError(f"{source}: damaged, or not {description} ({cause})") from None
