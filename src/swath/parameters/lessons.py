"""Reading curricula: as a list of lessons, or as ML-Agents' older table of thresholds and values."""

from dataclasses import replace
from typing import Any

from swath.errors import InputError, suggest
from swath.files.imports import import_object
from swath.parameters.entries import FLAG, NUMBER, Entry, Expected, Whole
from swath.parameters.plan import INFO, Criteria, Curriculum, DistributionSpec, Lesson
from swath.parameters.specs import parse_spec

MAX_LESSON_LENGTH = 1_000_000  # that many outcomes are kept, and go into every checkpoint
MAX_VALUES = 100_000
_TABLE_KEYS = ("measure", "thresholds", "parameters", "min_lesson_length", "signal_smoothing")
_CRITERIA = {
    "threshold": NUMBER,
    "min_lesson_length": Expected("a whole number, 0 or more", Whole, ge=0, le=MAX_LESSON_LENGTH),
    "signal_smoothing": FLAG,
    "require_reset": FLAG,
}


def parse_lessons(name: str, entry: Entry) -> Curriculum:
    """A list of lessons. Each has a `value` for the parameter `name`, or `values` for several parameters.

    The first lesson names every parameter. One that a later lesson leaves out stays as it was.
    """
    if not (items := entry.items()):
        raise entry.error("a curriculum needs at least one lesson")
    lessons: list[Lesson] = []
    current: dict[str, DistributionSpec] = {}
    for index, item in enumerate(items):
        fields = item.fields(["name", "value", "values", "completion_criteria"])
        for parameter, value in _values(name, item, fields).items():
            if lessons and parameter not in current:
                raise value.error(f"the first lesson does not set {parameter}; {suggest(parameter, current)}")
            current[parameter] = parse_spec(value)
        require_few_values(entry, len(items) * len(current))
        title = fields["name"].text() if "name" in fields else f"Lesson{index}"
        criteria = _completion(item, fields.get("completion_criteria"), is_last=index == len(items) - 1)
        lessons.append(Lesson(title, tuple(current.values()), criteria))
    return Curriculum(name, tuple(current), tuple(lessons), has_lessons=True)


def is_table(entry: Entry) -> bool:
    """Whether an entry is in the older layout, even with a key missing or misspelt."""
    return entry.has(*_TABLE_KEYS) >= 2 and not entry.has("sampler_type")


def parse_table(name: str, entry: Entry) -> Curriculum:
    """The older layout: N thresholds, and N + 1 values for each parameter. Every advance resets the envs."""
    fields = entry.fields(_TABLE_KEYS, required=_TABLE_KEYS[:3])
    thresholds, parameters = fields.pop("thresholds").items(), fields.pop("parameters")
    if not (columns := parameters.mapping()):
        raise parameters.error("a curriculum needs at least one parameter")
    count = len(thresholds)
    require_few_values(entry, (count + 1) * len(columns))
    for column in columns.values():
        if (found := len(column.items())) != count + 1:
            raise column.error(f"{count} thresholds need {count + 1} values, one a lesson, but found {found}")
    defaults = Criteria(min_lesson_length=1, signal_smoothing=False, require_reset=True)
    criteria = [_criteria(fields | {"threshold": threshold}, defaults) for threshold in thresholds]
    lessons = (
        Lesson(f"Lesson{index}", tuple(parse_spec(column[index]) for column in columns.values()), each)
        for index, each in enumerate([*criteria, None])
    )
    return Curriculum(name, tuple(columns), tuple(lessons), has_lessons=True)


def require_few_values(entry: Entry, count: int) -> None:
    if count > MAX_VALUES:
        raise entry.error(f"parameters times lessons come to {count:,} values, and the limit is {MAX_VALUES:,}")


def _values(name: str, lesson: Entry, fields: dict[str, Entry]) -> dict[str, Entry]:
    if ("value" in fields) == ("values" in fields):
        raise lesson.error("a lesson needs either value, or values for several parameters")
    if "value" in fields:
        return {name: fields["value"]}
    if not (values := fields["values"].mapping()):
        raise fields["values"].wrong("at least one parameter")
    return values


def _completion(lesson: Entry, entry: Entry | None, is_last: bool) -> Criteria | None:
    if entry is None or entry.data is None:
        if not is_last:
            raise lesson.error("missing completion_criteria, which every lesson but the last needs")
        return None
    criteria = _criteria(entry.fields(["measure", "behavior", "info_keys", *_CRITERIA]), Criteria())
    if is_last:
        entry.warn("the last lesson never ends, so its criteria are not used")
    return None if is_last else criteria


def _criteria(fields: dict[str, Entry], defaults: Criteria) -> Criteria:
    settings = {key: fields[key].read(expected) for key, expected in _CRITERIA.items() if key in fields}
    if "behavior" in fields:
        settings["behavior"] = fields["behavior"].text()
    if "info_keys" in fields:
        settings["info_keys"] = tuple(item.text() for item in fields["info_keys"].items())
    criteria = replace(defaults, **settings, **(_measure(fields["measure"]) if "measure" in fields else {}))
    if criteria.measure == "progress" and not 0 <= criteria.threshold <= 1:
        raise fields["threshold"].wrong("a share of the run's steps, from 0 to 1")
    return criteria


def _measure(entry: Entry) -> dict[str, Any]:
    name = entry.text()
    if callable(entry.data):
        return {"measure": name, "function": entry.data}
    if name.lower() in ("reward", "progress"):
        return {"measure": name.lower()}
    if name.startswith(INFO) and (key := name.removeprefix(INFO).strip()):
        return {"measure": INFO + key}
    if ":" not in name:
        hint = suggest(name, ["reward", "progress", "info:KEY", "module:function"])
        raise entry.error(f"unknown measure {name}; {hint}")
    try:
        function = import_object(name)
    except InputError as error:
        raise entry.error(str(error)) from error
    if not callable(function):
        raise entry.error(f"{name} is not a function")
    return {"measure": name, "function": function}
