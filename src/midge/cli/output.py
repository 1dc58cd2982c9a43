"""Print results to standard output, and progress and errors to standard error."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from midge.core.errors import escape_control_characters
from midge.core.progress import track_progress

Item = TypeVar("Item")


def print_json(record: Mapping[str, object]) -> None:
    """Print `record` as one line of JSON, and flush it."""
    print(json.dumps(record, allow_nan=False), flush=True)


def print_error(message: str) -> None:
    """Print `message` to standard error, with control characters escaped."""
    print(f"midge: {escape_control_characters(message)}", file=sys.stderr)


def print_errors(messages: Sequence[str], max_count: int = 20) -> None:
    """Print the first `max_count` of `messages` to standard error, and a count of the rest."""
    for message in messages[:max_count]:
        print_error(message)
    if len(messages) > max_count:
        print_error(f"and {len(messages) - max_count:,} more errors; --json lists them all")


def track_frame_progress(
    results: Iterable[Item], label: str, sources: Sequence[Path]
) -> Iterable[Item]:
    """Return `results`, one per frame of `sources`, with a progress bar named `label`.

    There is no bar if standard output is a terminal, which then shows a line per frame.
    """
    from midge.camera.sources import estimate_frame_count

    if sys.stdout.isatty() or not sys.stderr.isatty():
        return results
    return track_progress(results, label, estimate_frame_count(sources))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int = 1
) -> None:
    """Print `header` and `rows`. The first `text_column_count` align left, and the rest right."""
    lines = [header, *([escape_control_characters(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.ljust(widths[index]) if index < text_column_count else cell.rjust(widths[index])
            for index, cell in enumerate(line)
        )
        print("  ".join(cells).rstrip())
