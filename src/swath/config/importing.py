"""Imports the modules that a config names, since only those loaded when Swath joins a Ray cluster reach its nodes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from swath.config.plain import to_plain
from swath.config.schema import Config
from swath.envs.recipes import EnvRecipe
from swath.errors import InputError
from swath.files.imports import import_module


def import_parts(config: Config) -> None:
    source = EnvRecipe.of(config.env.id).source
    entry_points = [getattr(source, name, None) for name in ("entry_point", "vector_entry_point")]
    for module in _modules([to_plain(config), entry_points]):
        with suppress(InputError):  # if it was meant as a part, building that says what is wrong, and where
            import_module(module)


def _modules(value: Any) -> Iterator[str]:
    """Of each `module:name`. What is passed to the user's own code is data, whatever it looks like."""
    if isinstance(value, str) and (match := re.fullmatch(r"([\w.]+):[A-Za-z_][\w./-]*", value)):
        yield match[1]
    elif isinstance(value, Mapping):
        for key, part in value.items():
            if named := list(_modules(key)):
                yield from named
            elif key != "kwargs":
                yield from _modules(part)
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _modules(part)
