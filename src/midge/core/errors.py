"""The errors that users can act on."""

import logging
from collections.abc import Collection
from importlib.util import find_spec


class MidgeError(Exception):
    """An input error that names its cause. The command line prints it and exits with status 2."""


def escape_control_characters(text: str) -> str:
    """Escape the non-printable characters of `text`, so that it cannot control a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def log_warning(message: str) -> None:
    """Log `message` to the "midge" logger, which writes to stderr unless logging is configured."""
    logging.getLogger("midge").warning("midge: %s", escape_control_characters(message))


def describe_examples(description: str, first_example: object, count: int) -> str:
    """Return one line for `count` occurrences, such as "rows dropped: a.txt and 2 more"."""
    return f"{description}: {first_example}" + (f" and {count - 1:,} more" if count > 1 else "")


def validate_choice(name: str, choices: Collection[str], parameter_name: str) -> str:
    """Return `name` if it is in `choices`, or raise a MidgeError that names `parameter_name`."""
    if name not in choices:
        raise MidgeError(f"{parameter_name} {name!r} is not one of: {', '.join(choices)}")
    return name


def require_extra(extra: str, modules: list[str], purpose: str) -> None:
    """Raise MidgeError, naming `purpose` and how to install `extra`, if `modules` are missing."""
    if not all(find_spec(module) for module in modules):
        raise MidgeError(
            f"{purpose} needs the {extra} extra: in midge's directory, run pip install '.[{extra}]'"
        )


def require_training_extra(purpose: str) -> None:
    """Raise MidgeError, naming `purpose`, unless the train extra is installed."""
    require_extra("train", ["torch", "lightning", "onnxscript", "optuna"], purpose)
