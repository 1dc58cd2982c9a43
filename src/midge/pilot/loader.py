"""Load a behaviour from its directory. That runs its code, so only the user may name one."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from midge.core.cache import compute_digest
from midge.core.errors import MidgeError
from midge.pilot.behaviour import BUILTIN_DIRECTORY, Behaviour

DECLARATION_NAME = "behaviour.py"


def list_builtin_names() -> list[str]:
    """Return the names of the behaviours that come with midge."""
    return sorted(path.parent.name for path in BUILTIN_DIRECTORY.glob(f"[!_]*/{DECLARATION_NAME}"))


def load_behaviour(source: str | Path) -> Behaviour:
    """Return the behaviour `source`: a shipped one's name, or a directory with a behaviour.py.

    Raises MidgeError, with the file and the line, if the declaration fails.
    """
    directory = BUILTIN_DIRECTORY / source if source in list_builtin_names() else Path(source)
    if not (directory / DECLARATION_NAME).is_file():
        raise MidgeError(
            f"{source} is neither {' nor '.join(list_builtin_names())}, nor a directory with a "
            f"{DECLARATION_NAME}; midge new writes one"
        )
    directory = directory if directory.parent == BUILTIN_DIRECTORY else directory.resolve()
    return _load_declaration(directory, _register_package(directory))


def import_attribute(directory: Path, path: str) -> Any:
    """Return the object `path`, written "module:name", from a behaviour's `directory`."""
    module_name, _, name = path.partition(":")
    if not (directory / f"{module_name}.py").is_file():
        raise MidgeError(f"{directory / module_name}.py: no such file")
    # Bytecode is validated by whole seconds, so it could hide an edit.
    previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with translate_user_errors(directory):
            module = import_module(f"{_register_package(directory)}.{module_name}")
    finally:
        sys.dont_write_bytecode = previous
    if not hasattr(module, name):
        raise MidgeError(f"{module.__file__} does not define {name}")
    return getattr(module, name)


@contextmanager
def translate_user_errors(directory: Path) -> Iterator[None]:
    """Turn an exception from the code in a user's `directory` into a MidgeError."""
    try:
        yield
    except Exception as error:
        if directory.parent == BUILTIN_DIRECTORY or not _find_location(error, directory):
            raise
        raise MidgeError(describe_user_error(error, directory)) from error


def describe_user_error(error: BaseException, directory: Path) -> str:
    """Return one line with `error`, and its innermost file and line below `directory`."""
    message = error.msg if isinstance(error, SyntaxError) else error
    cause = f"{message}" if isinstance(error, MidgeError) else f"{type(error).__name__}: {message}"
    return f"{_find_location(error, directory) or directory}: {cause}"


def _find_location(error: BaseException, directory: Path) -> str | None:
    locations = [(x.filename, x.lineno) for x in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        locations.append((error.filename or "", error.lineno))
    inside = [f"{name}:{line}" for name, line in locations if Path(name).parent == directory]
    return inside[-1] if inside else None


def _register_package(directory: Path) -> str:
    """Return the name of a package for `directory`. It changes when a Python file there does."""
    if directory.parent == BUILTIN_DIRECTORY:
        return f"midge.behaviours.{directory.name}"
    sources = (path.read_bytes() for path in sorted(directory.glob("*.py")) if path.is_file())
    name = f"midge_behaviour_{compute_digest(bytes(directory), *sources)}"
    if name not in sys.modules:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(directory)]
        sys.modules[name] = module_from_spec(spec)
        invalidate_caches()
    return name


@cache
def _load_declaration(directory: Path, package_name: str) -> Behaviour:
    """`package_name` is part of the cache's key."""
    behaviour = import_attribute(directory, f"{Path(DECLARATION_NAME).stem}:BEHAVIOUR")
    if not isinstance(behaviour, Behaviour):
        raise MidgeError(f"{directory / DECLARATION_NAME}: BEHAVIOUR must be a midge.Behaviour")
    return replace(behaviour, directory=directory)
