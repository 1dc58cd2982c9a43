import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from midge.cli import options
from midge.cli.output import print_json
from midge.core.errors import escape_control_characters


def run_command(
    directory: Annotated[Path, Argument(help="The directory to write. It names the behaviour.")],
    json: options.Json = False,
) -> None:
    """Write a small behaviour that flies as it is, with comments that show what to change.

    Example: midge new perch
    """
    from midge.behaviours.scaffold import create_behaviour

    paths = create_behaviour(directory)
    if json:
        print_json({"out": str(directory), "files": [str(path) for path in paths]})
        return
    # A bare name could be taken for an option, or for a behaviour that comes with midge.
    argument = shlex.quote(str(directory) if directory.is_absolute() else f"./{directory}")
    print(escape_control_characters(f"Wrote {', '.join(map(str, paths))}"))
    print(escape_control_characters(f"To fly it: midge sim {argument} --out runs/flight"))
