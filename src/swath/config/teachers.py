"""Teachers by name."""

import inspect
from collections.abc import Mapping
from typing import Any

from swath.errors import InputError
from swath.files import references
from swath.parameters.adr import ADR, ADRSettings
from swath.parameters.level_replay import LevelReplay, LevelReplaySettings
from swath.parameters.teaching import Teacher

BUILT_IN: dict[str, Any] = {"adr": ADRSettings, "level_replay": LevelReplaySettings}
_TEACHERS: dict[Any, Any] = {ADRSettings: ADR, LevelReplaySettings: LevelReplay}


def in_full(given: Any) -> dict[str, Any] | None:
    """A config's `teacher` as its `name` and arguments. Those of a built-in one are checked, and spelt out."""
    if given is None:
        return None
    arguments = dict(given) if isinstance(given, Mapping) else {"name": given}
    if (name := arguments.pop("name", None)) is None:
        raise ValueError(f"it needs a name: {', '.join(BUILT_IN)} or module:Class")
    if isinstance(name, str) and ":" not in name and not name.startswith(references.PYTHON_ONLY):
        try:
            arguments = references.resolve(name, "teacher", BUILT_IN).model_validate(arguments).model_dump()
        except InputError as error:
            raise ValueError(str(error)) from None
    return {"name": name} | arguments


def make_teacher(given: Mapping[str, Any]) -> Teacher:
    arguments = dict(given)
    made = (
        references.build({arguments.pop("name"): arguments}, "teacher", BUILT_IN)
        if _is_maker(given["name"])
        else given["name"]
    )
    made = _TEACHERS[type(made)](made) if type(made) in _TEACHERS else made
    if not isinstance(made, Teacher):
        raise InputError(f"a teacher is {', '.join(BUILT_IN)} or a subclass of swath.Teacher, not {made!r:.80}")
    return made


def _is_maker(name: Any) -> bool:
    return isinstance(name, str) or inspect.isclass(name)
