"""Progress bars, on standard error and only on a terminal."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

Item = TypeVar("Item")


def track_progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Iterate over `items` with a bar named `label`. `total` defaults to their length."""
    return _iterate_with_bar(items, label, total) if sys.stderr.isatty() else items


def _iterate_with_bar(items: Iterable[Item], label: str, total: int | None) -> Iterator[Item]:
    from rich.progress import Progress

    # By default Rich redirects stdout to the bar's stream, bypassing a file or pipe on stdout.
    with Progress(
        console=_get_console(), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        yield from bar.track(items, total, description=label)


@cache
def _get_console() -> "Console":
    """Return the shared console, which nested bars require."""
    from rich.console import Console

    return Console(stderr=True)
