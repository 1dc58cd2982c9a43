"""Give a command the options of the behaviour that its command line names."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from midge.pilot.behaviour import Behaviour
    from midge.pilot.parameters import Parameter

Command = Callable[..., None]


def find_behaviour(command: Command, arguments: Sequence[str]) -> "Behaviour | None":
    """Load the behaviour that `arguments` name, which are those after the name of `command`."""
    valued_options = set[str]()
    for name, argument in inspect.signature(command).parameters.items():
        if argument.kind is not argument.VAR_KEYWORD and not _is_flag(argument.annotation):
            valued_options.add(f"--{name.replace('_', '-')}")
    # The value of a behaviour's own option, which is not known yet, is assumed to be a number.
    for previous, word in zip(["", *arguments], arguments, strict=False):
        is_value = previous in valued_options or (previous.startswith("--") and _is_number(word))
        if not (is_value or word.startswith("-")):
            from midge.pilot.loader import load_behaviour

            return load_behaviour(word)
    return None


def add_options(
    command: Command, parameters: Sequence["Parameter"], help_text: str = ""
) -> Command:
    """Return `command` with an option for each of `parameters`, in place of its `**` argument.

    An option that is not given is passed as None. `help_text` replaces the command's own.
    """

    @wraps(command)
    def call_command(**values: Any) -> None:
        command(**values)

    signature = inspect.signature(command)
    arguments = [x for x in signature.parameters.values() if x.kind is not x.VAR_KEYWORD]
    arguments += map(_declare_option, {entry.option: entry for entry in parameters}.values())
    call_command.__signature__ = signature.replace(parameters=arguments)  # type: ignore[attr-defined]
    call_command.__annotations__ = {argument.name: argument.annotation for argument in arguments}
    call_command.__doc__ = help_text or command.__doc__
    del call_command.__wrapped__
    return call_command


def _declare_option(entry: "Parameter") -> inspect.Parameter:
    names = f"--{entry.option}" + f"/--no-{entry.option}" * (entry.type is bool)
    value = entry.class_name or entry.default
    default = "" if value is None else f" Default: {str(value).lower()}."
    option = typer.Option(names, help=f"{entry.help}{default}".strip(), show_default=False)
    annotation = Annotated[(str if entry.class_name else entry.type) | None, option]  # type: ignore[valid-type]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(entry.name, keyword, default=None, annotation=annotation)


def _is_flag(annotation: Any) -> bool:
    return annotation.__origin__ in (bool, bool | None)


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
