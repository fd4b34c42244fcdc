"""Python objects that a file names as `module:attribute`."""

import importlib
import pkgutil
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from swath.errors import InputError, suggest


def import_object(name: str) -> Any:
    """Import `module:attribute.path`. The module is installed, or lies in the current directory."""
    module, _, path = (part.strip() for part in name.partition(":"))
    if not all(part.isidentifier() for part in f"{module}.{path}".split(".")):
        raise InputError(f"cannot import {name!r}; expected module:name, such as my_envs:Maze for my_envs.py")
    found = import_module(module)
    for attribute in path.split("."):
        if not hasattr(found, attribute):
            public = [each for each in dir(found) if not each.startswith("_")]
            raise InputError(f"cannot import {name}: there is no {attribute}; {suggest(attribute, public)}")
        found = getattr(found, attribute)
    return found


def import_module(name: str) -> ModuleType:
    """Import a module that is installed, or lies in the current directory."""
    if name.endswith(".py"):
        raise InputError(f"cannot import {name}; a module is named without .py, as in my_envs:Maze for my_envs.py")
    # The folder stays on the path: the module may import its neighbours later, and workers copy the path.
    # It goes last, so that a user's file cannot hide an installed package.
    here = "the current directory, which has been deleted"
    with suppress(FileNotFoundError):
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"cannot import {name}: it needs {error.name}, which is not installed") from None
        parent, _, missing = str(error.name).rpartition(".")
        folders = getattr(sys.modules[parent], "__path__", []) if parent else None
        hint = suggest(missing, (module.name for module in pkgutil.iter_modules(folders)))
        ending = f"; {hint}" if hint.endswith("?") else ""
        raise InputError(f"no module {error.name} is installed or in {here}{ending}") from None
    except (ImportError, SyntaxError) as error:
        raise InputError(f"cannot import {name}: {error}") from error
