"""Reading a plan from a config's `environment_parameters`, or from any of ML-Agents' files."""

import difflib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from swath.envs.parameters.distributions import spelling
from swath.envs.parameters.entries import Entry
from swath.envs.parameters.lessons import is_table, parse_lessons, parse_table
from swath.envs.parameters.plan import Plan, Track, merge_plans
from swath.envs.parameters.variations import parse_variation
from swath.errors import InputError
from swath.files.documents import Document, read_document

_INTERVALS = ("resampling_interval", "resampling_duration", "episode_length")
_SECTIONS = ("environment_parameters", "parameter_randomization", "curriculum")


def parse_plan(document: Document) -> Plan:
    """The plan in a mapping of parameters, such as a config's `environment_parameters`."""
    return _parse(Entry(document, (), document.data))


def read_plan(path: str | os.PathLike[str]) -> Plan:
    """The plan in a Swath config, or in ML-Agents' sampler, curriculum or trainer file, or a folder."""
    path = Path(path).expanduser()
    if path.is_dir():
        files = [each for each in path.glob("[!.]*") if each.suffix.lower() in (".json", ".yaml", ".yml")]
        if not files:
            raise InputError(f"{path}: this folder has no .json or .yaml file")
        return merge_plans(*(_read_file(file) for file in sorted(files)))
    return _read_file(path)


def _read_file(path: Path) -> Plan:
    document = read_document(path)
    root = Entry(document, (), document.data)
    if is_table(root):
        return Plan((parse_table(path.name.partition(".")[0] or "curriculum", root),))
    if root.has(*_SECTIONS, "behaviors", "default_settings") or _is_swath_config(root):
        return _parse_sections(root)
    if not (plan := _parse(root)):
        raise root.error("this file sets no environment parameters")
    return plan


def _is_swath_config(root: Entry) -> bool:
    env = root.data.get("env") if isinstance(root.data, Mapping) else None
    return isinstance(env, str) or (isinstance(env, Mapping) and "id" in env)


def _parse_sections(root: Entry) -> Plan:
    """The parameters in a file that also holds a trainer's settings."""
    unused = root.fields([*_SECTIONS, "behaviors"], others=True)
    plans = [_parse(unused.pop(name)) for name in _SECTIONS if name in unused]
    for key, entry in unused.items():
        _refuse_near_miss(key, entry, _SECTIONS)
    # For a few releases, ML-Agents kept each curriculum among its behavior's settings.
    if "behaviors" in unused and isinstance(unused["behaviors"].data, Mapping):
        for name in unused["behaviors"].data:
            if (behavior := unused["behaviors"][name]).has("curriculum"):
                table = behavior.fields(["curriculum"], others=True)["curriculum"]
                plans += [Plan((parse_table(str(name), table),))] if table.data else []
    if not plans:
        raise root.document.error((), "this file has no environment_parameters section")
    if unused and not _is_swath_config(root):
        message = f"only the environment parameters are read; not used: {', '.join(unused)}"
        warnings.warn(f"{root.document.source}: {message}", stacklevel=2)
    return merge_plans(*plans)


def _parse(entry: Entry) -> Plan:
    if entry.data is None:
        return Plan()
    if is_table(entry):
        return Plan((parse_table("lessons", entry),))
    plans: list[Plan] = []
    for name, value in entry.mapping().items():
        if _is_interval(name, value):
            if any(plan.interval for plan in plans):
                raise value.error("the resampling interval is given twice")
            plans.append(Plan(interval=value.whole(1)))
        elif spelling(name) == "waitforreset":
            plans.append(Plan(wait_for_reset=value.flag()))
        else:
            plans.append(Plan((_track(name, value),)))
    return merge_plans(*plans)


def _is_interval(name: str, entry: Entry) -> bool:
    """An env may have a parameter called `episode_length`; a mapping under that name is the parameter."""
    if spelling(name) == "episodelength":
        return not isinstance(entry.data, Mapping)
    return spelling(name) in map(spelling, _INTERVALS)


def _track(name: str, entry: Entry) -> Track:
    _refuse_near_miss(name, entry, (*_INTERVALS[:2], "wait_for_reset", "environment_parameters"))
    if entry.has("curriculum"):
        return parse_lessons(name, entry.fields(["curriculum"])["curriculum"])
    if is_table(entry):
        return parse_table(name, entry)
    return Track.single(name, parse_variation(entry))


def _refuse_near_miss(key: str, entry: Entry, settings: tuple[str, ...]) -> None:
    """Any name may be a parameter or an unused section, so a misspelt setting would pass for one."""
    spellings = {spelling(name): name for name in settings}
    for nearest in difflib.get_close_matches(spelling(key), spellings, n=1, cutoff=0.87):
        hint = "it does not belong here" if nearest == spelling(key) else f"did you mean {spellings[nearest]}?"
        raise entry.error(f"unknown key; {hint}")
