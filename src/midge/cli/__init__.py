"""The `midge` command. Each command's module imports what it needs only when it runs."""

import sys
from collections.abc import Sequence
from pathlib import Path

import typer

from midge.cli import (
    build,
    calibrate,
    compile,
    data,
    detect,
    doctor,
    eval,
    export,
    flash,
    flow,
    fly,
    hand_size,
    label,
    new,
    profile,
    record,
    replay,
    review,
    run,
    serve,
    sim,
    train,
    tune,
)
from midge.cli.behaviour_options import add_options, find_behaviour
from midge.cli.output import print_error
from midge.core.cache import get_cache_directory
from midge.core.errors import MidgeError


def create_app(arguments: Sequence[str]) -> typer.Typer:
    """Return the commands. The one that `arguments` call gets its behaviour's options."""
    app = typer.Typer(
        help="On-board vision for the Crazyflie: train, compile for the GAP8, simulate and fly.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    called_name, *rest = arguments or [""]
    for module in (
        *(detect, flow, run, profile, compile),
        *(record, calibrate, label, review, train, tune, eval),
        *(new, sim, fly, build, export, flash, doctor, replay, hand_size),
    ):
        name, command = module.__name__.rpartition(".")[2].replace("_", "-"), module.run_command
        own_arguments = rest if name == called_name else []
        if module is sim and own_arguments[:1] == ["serve"]:
            group = typer.Typer(rich_markup_mode=None)
            group.command("serve")(serve.run_command)
            app.add_typer(group, name=name)
            continue
        if module is sim:
            command = sim.create_command(own_arguments)
        elif module in (fly, build, export):
            behaviour = find_behaviour(command, own_arguments)
            command = add_options(command, behaviour.parameter_list if behaviour else [])
        app.command(name, no_args_is_help=module is sim)(command)
    app.add_typer(data.app, name="data")
    return app


def main() -> None:
    """Run the command in `sys.argv`. Exit with status 2 and one line if its input is at fault."""
    try:
        try:
            create_app(sys.argv[1:])(prog_name="midge")
        finally:
            _flush_results()
    except (MidgeError, OSError, MemoryError) as error:
        print_error(_describe_error(error))
        sys.exit(2)


def _flush_results() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        sys.stdout.close()  # Or Python would try again as it exits, and change the status.
        raise


def _describe_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    if not isinstance(error, OSError) or not error.filename:
        return getattr(error, "strerror", None) or str(error)
    path, cache = Path(str(error.filename)), get_cache_directory()
    in_cache = path.is_relative_to(cache) or path in cache.parents
    return f"{error.filename}: {error.strerror}" + "; MIDGE_CACHE moves the cache" * in_cache
