"""Reading a plan from a config's `environment_parameters`, or from any of ML-Agents' files."""

import difflib
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from swath.errors import InputError
from swath.files.documents import Document, read_document
from swath.parameters.distributions import spelling
from swath.parameters.entries import FLAG, Entry, Expected, Whole
from swath.parameters.lessons import is_table, parse_lessons, parse_table, require_few_values
from swath.parameters.plan import FLAGS, Curriculum, Plan, merge_plans
from swath.parameters.specs import parse_spec

MAX_PARAMETERS = 5000  # each env holds a block of draws for each
_INTERVAL = Expected("a positive whole number", Whole, ge=1)
_INTERVALS = ("resampling_interval", "resampling_duration", "episode_length")
_SECTIONS = ("environment_parameters", "parameter_randomization", "curriculum")
_TRAINER_KEYS = ("trainer", "max_steps", "summary_freq", "time_horizon", "num_epoch", "hidden_units", "lambd")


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


def is_trainer_file(document: Document) -> bool:
    """Whether this holds the settings of ML-Agents' trainers, in today's layout or in the one without sections."""
    root = Entry(document, (), document.data)
    if _is_swath_config(root) or not isinstance(root.data, Mapping):
        return False
    behaviors = (root[key] for key in root.data if key not in _SECTIONS)
    return bool(root.has("behaviors", "default_settings")) or any(each.has(*_TRAINER_KEYS) > 1 for each in behaviors)


def _read_file(path: Path) -> Plan:
    document = read_document(path)
    root = Entry(document, (), document.data)
    if is_table(root):
        return _table(path.name.partition(".")[0] or "curriculum", root)
    if root.has(*_SECTIONS) or is_trainer_file(document) or _is_swath_config(root):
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
                plans += [_table(str(name), table)] if table.data else []
    if (is_theirs := is_trainer_file(root.document)) and not plans:
        raise root.error(
            "this is a trainer file of ML-Agents with no environment_parameters, and Swath reads nothing else in one; "
            "write its settings as a Swath config (see docs/migrating.md), and pass sampler and curriculum files "
            "with --sampler and --curriculum"
        )
    if not plans:
        raise root.document.error((), "this file has no environment_parameters section")
    if unused and not _is_swath_config(root):
        message = f"only the environment parameters are read; not used: {', '.join(unused)}"
        warnings.warn(f"{root.document.source}: {message}", stacklevel=2)
    plan = _joined(root, plans)
    is_theirs |= not _is_swath_config(root) and any(each.behavior for each in plan.criteria)  # as ML-Agents requires
    return replace(plan, ml_agents_rules=True) if is_theirs and plan.criteria else plan


def _parse(entry: Entry) -> Plan:
    if entry.data is None:
        return Plan()
    if is_table(entry):
        return _table("lessons", entry)
    plans: list[Plan] = []
    flags = {spelling(name): name for name in FLAGS}
    for name, value in entry.mapping().items():
        if _is_interval(name, value):
            if any(plan.interval for plan in plans):
                raise value.error("the resampling interval is given twice")
            plans.append(Plan(interval=value.read(_INTERVAL)))
        elif flag := flags.get(spelling(name)):
            plans.append(Plan((), None, **{flag: value.read(FLAG)}))
        else:
            plans.append(_parameter(name, value))
    return _joined(entry, plans)


def _joined(entry: Entry, plans: list[Plan]) -> Plan:
    plan = merge_plans(*plans)
    if len(plan.names) > MAX_PARAMETERS:
        raise entry.error(f"there are {len(plan.names):,} environment parameters, and the limit is {MAX_PARAMETERS:,}")
    require_few_values(entry, sum(len(curriculum.names) * len(curriculum.lessons) for curriculum in plan.curricula))
    return plan


def _table(name: str, entry: Entry) -> Plan:
    return Plan((parse_table(name, entry),), ml_agents_rules=True)


def _is_interval(name: str, entry: Entry) -> bool:
    """An env may have a parameter called `episode_length`; a mapping under that name is the parameter."""
    if spelling(name) == "episodelength":
        return not isinstance(entry.data, Mapping)
    return spelling(name) in map(spelling, _INTERVALS)


def _parameter(name: str, entry: Entry) -> Plan:
    _refuse_near_miss(name, entry, (*_INTERVALS[:2], *FLAGS, "environment_parameters"))
    if entry.has("curriculum"):
        return Plan((parse_lessons(name, entry.fields(["curriculum"])["curriculum"]),))
    return _table(name, entry) if is_table(entry) else Plan((Curriculum.fixed(name, parse_spec(entry)),))


def _refuse_near_miss(key: str, entry: Entry, settings: tuple[str, ...]) -> None:
    """Any name may be a parameter or an unused section, so a misspelt setting would pass for one."""
    spellings = {spelling(name): name for name in settings}
    for nearest in difflib.get_close_matches(spelling(key), spellings, n=1, cutoff=0.87):
        hint = "it does not belong here" if nearest == spelling(key) else f"did you mean {spellings[nearest]}?"
        raise entry.error(f"unknown key; {hint}")
