"""From what the user gave to one checked `Config`: flags over the file, over the preset, over the defaults."""

import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from numbers import Real
from pathlib import Path
from typing import Any

from swath.config import defaults, inheriting, limits
from swath.config.algorithms import built_in_parent, find_algorithm
from swath.config.plain import as_dict, flat_settings
from swath.config.schema import Config, short_forms
from swath.config.validating import placed_error, validated
from swath.errors import InputError, suggest
from swath.files import references
from swath.files.documents import Document, parse_value, read_document
from swath.learning.rules import LibraryRule, read_rule
from swath.networks.parts import framework_needed_by
from swath.networks.settings import PARTS
from swath.parameters.plan import Plan, merge_plans
from swath.parameters.reading import is_trainer_file, parse_plan, read_plan
from swath.settings import Schedule

PRESETS = Path(__file__).parent / "presets"
DEFAULT_STEPS = 1_000_000
ConfigSource = Config | Document | Mapping[str, Any] | str | os.PathLike[str] | None
_PARTS = {("algorithm", "explorer"), ("script",), ("network", "cnn"), *(("network", key) for key in PARTS)}
_SECTIONS = ("algorithm", "network", "connectors", "sampling", "stop", "evaluation", "checkpoint", "logging", "hooks")


def resolve_config(
    source: ConfigSource,
    overrides: Mapping[str, Any] | None = None,
    plans: Sequence[Plan] = (),
    stored: Mapping[str, Any] | None = None,
    trained: Mapping[str, Any] | None = None,
) -> Config:
    """`overrides` maps dotted keys to values, and `plans` are laid over the environment parameters.

    `stored` is the config of a run that goes on. It takes the place of defaults, which may have changed since.
    `trained` is the config that the run has trained with, whose sizes stand even if a limit has come since.
    """
    layers = _given_layers(source, overrides or {})
    given = _merged(layers)
    if (given.get("env") or {}).get("id") is None:
        # A misspelt key is the likelier cause.
        validated(given | {"env": (given.get("env") or {}) | {"id": ""}}, layers)
        raise layers[0].error((), "no env is given; set env in the config, or pass --env")
    try:
        algorithm = find_algorithm((given.get("algorithm") or {}).get("name", "ppo"))
    except InputError as error:
        raise placed_error(layers, ("algorithm", "name"), str(error)) from None
    name, preset = _preset(built_in_parent(algorithm), given, layers, (stored or {}).get("preset"))
    if given.get("policies") or given.get("policy_for"):
        preset = {key: value for key, value in preset.items() if key != "self_play"}
    if "algorithm" in preset:  # which says how to explore from scratch, and without a noisy network
        unfit = ["exploration", "learning_starts"] if given.get("init_from") else []
        unfit += ["explorer"] if (given.get("algorithm") or {}).get("noisy") else []
        preset = preset | {"algorithm": {key: x for key, x in preset["algorithm"].items() if key not in unfit}}
    if given.get("stop") and "stop" in preset:
        # The user's own conditions replace the preset's, whose total still paces schedules.
        own_total = isinstance(given["stop"], Mapping) and given["stop"].get("steps")
        preset = preset | {"stop": {}, "horizon": None if own_total else preset["stop"].get("steps")}
    steps, chosen = _known_length(preset, given), _merged([Document(preset), Document(given)])
    below = _merged([Document(x) for x in (*defaults.layers(algorithm, steps, chosen), _never_idle(preset, given))])
    below |= defaults.kept_from(earlier := _merged([Document(dict(stored or {}))]), algorithm)
    if "env" in earlier and "env" in preset:  # the preset may have come to make another env of the same id
        below["env"] = below["env"] | {"vector": earlier["env"].get("vector", False)}
    inherited = _inherited(given, None, algorithm, below) if stored is None else {}
    data = _merged([Document(below), Document(inherited), *layers, Document({"preset": name})])
    data["environment_parameters"] = merge_plans(_plan(data.get("environment_parameters"), layers), *plans)
    for part, needed in _frameworks_needed(data, layers):
        if needed and data.setdefault("framework", needed) != needed:
            raise placed_error(layers, ("framework",), f"framework is {data['framework']}, but {part} needs {needed}")
    if isinstance(data.get("policies"), Mapping):
        data["policies"] = {
            name: _policy(name, each or {}, data, given, layers, stored) for name, each in data["policies"].items()
        }
    config = validated(data, layers)
    for excess in limits.excesses(as_dict(config)):
        if excess not in limits.excesses(trained or {}):
            raise placed_error(layers, *excess)
    return _with_horizon(config, layers)


def as_given(source: ConfigSource, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The user's own layers as one, without presets or defaults."""
    return _merged(_given_layers(source, overrides))


def _given_layers(source: ConfigSource, overrides: Mapping[str, Any]) -> list[Document]:
    return [_layer(source), *(Document(_nest(key, value)) for key, value in overrides.items())]


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """`dotted.key=value` texts as overrides."""
    overrides = {}
    for text in assignments:
        key, equals, value = text.partition("=")
        if not equals or not all(key.strip().split(".")):
            raise InputError(f"expected dotted.key=value, not {text!r}")
        overrides[key.strip()] = parse_value(value)
    return overrides


def _layer(source: ConfigSource) -> Document:
    if isinstance(source, Document):
        return source
    if isinstance(source, str | os.PathLike):
        if re.fullmatch(r".+-v\d+", name := os.fspath(source)) and not Path(name).expanduser().exists():
            raise InputError(f'{name}: no such file; for an env, pass --env {name} or {{"env": "{name}"}}')
        document = read_document(source)
    else:
        document = Document(as_dict(dict(source) if isinstance(source, Mapping) else source or {}, only_given=True))
    if not isinstance(document.data, dict):
        raise document.error((), f"a config is a mapping of keys to values, not {type(document.data).__name__}")
    if isinstance(source, str | os.PathLike) and is_trainer_file(document):
        return Document({"environment_parameters": read_plan(source)}, document.source)
    return document


def _nest(dotted: str, value: Any) -> dict[str, Any]:
    key, _, rest = dotted.partition(".")
    return {key: _nest(rest, value) if rest else as_dict(value, only_given=True)}


def _merged(layers: Sequence[Document]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        # A section with nothing under it, as when its lines are commented out, says nothing.
        sections = {
            key: short_forms(key, part) for key, part in layer.data.items() if part is not None or key not in _SECTIONS
        }
        parameters = merged.get("environment_parameters"), sections.get("environment_parameters")
        merged = _merge(merged, sections)
        if all(isinstance(each, dict) for each in parameters):
            merged["environment_parameters"] = _merge_parameters(*parameters)  # type: ignore[arg-type]
    return merged


def _merge(lower: Any, upper: Any, path: tuple[Any, ...] = ()) -> Any:
    place = path[2:] if path[:1] == ("policies",) else path
    if place == ("algorithm", "optimizer") and isinstance(upper, Mapping) and lower is not None:
        lower = lower if isinstance(lower, Mapping) else {"name": lower}
        lower = lower if upper.get("name", name := lower.get("name", "adam")) == name else None
    if not (isinstance(lower, Mapping) and isinstance(upper, Mapping)) or {"start", "end"} <= upper.keys():
        return upper  # a whole schedule takes nothing from the one that it replaces
    if place in _PARTS:  # nor does another part
        lower = {
            new: x for new in upper for old, x in lower.items() if references.describe(old) == references.describe(new)
        }
    return {**lower, **{key: _merge(lower.get(key), value, (*path, key)) for key, value in upper.items()}}


def _merge_parameters(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    """A parameter given in another form, or with another distribution, is replaced whole."""

    def edits(old: Any, new: Any) -> bool:
        return isinstance(old, dict) and isinstance(new, dict) and new.keys() <= old.keys() - {"sampler_type"}

    return lower | {key: _merge(lower[key], new) if edits(lower.get(key), new) else new for key, new in upper.items()}


def _preset(
    algorithm: str, given: dict[str, Any], layers: Sequence[Document], stored: str | None
) -> tuple[str, dict[str, Any]]:
    """A stored run has all the settings of its preset, which may be gone by now."""
    file = PRESETS / f"{algorithm}.yaml"
    presets = read_document(file).data if algorithm.isidentifier() and file.is_file() else {}
    wanted, env = given.get("preset"), given["env"]["id"]
    if wanted is None:
        ids = (env.rpartition(":")[2], env) if isinstance(env, str) else ()
        matches = (name for name in presets for id_ in ids if fnmatchcase(id_, name))
        wanted = next(matches, stored or "none")
    if wanted not in ("none", stored) and (not isinstance(wanted, str) or wanted not in presets):
        raise placed_error(
            layers, ("preset",), f"{algorithm} has no preset {wanted}; {suggest(wanted, [*presets, 'none'])}"
        )
    return wanted, presets.get(wanted, {})


def _known_length(*layers: dict[str, Any]) -> int | None:
    """The horizon that a run will have, if any. One that is no number is refused later."""
    flat = flat_settings(_merged([Document(layer) for layer in layers]))
    if not any(value is not None for key, value in flat.items() if key.startswith("stop.")):
        flat["stop.steps"] = DEFAULT_STEPS
    total = flat.get("horizon") or flat.get("stop.steps")
    return math.ceil(float(total)) if isinstance(total, Real) and not total <= 0 and total <= sys.maxsize else None


def _never_idle(preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A run may outlast the preset's total, and should go on learning where a schedule has fallen to 0."""
    settings, own = dict(preset.get("algorithm", {})), given.get("algorithm", {})
    for key, value in settings.items():
        if isinstance(value, dict) and value["end"] == 0 and not (isinstance(x := own.get(key), dict) and "end" in x):
            settings[key] = value | {"then": value["start"] / 10}
    return preset | {"algorithm": settings}


def _inherited(given: dict[str, Any], name: str | None, algorithm: Any, below: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(path := given.get("init_from"), str | os.PathLike):
        return {}
    return inheriting.settings_of(os.fspath(path), name, algorithm, below.get("connectors", []))


def _policy(
    name: str,
    own: Any,
    data: dict[str, Any],
    given: dict[str, Any],
    layers: Sequence[Document],
    stored: Mapping[str, Any] | None,
) -> Any:
    """A policy's settings over the config's; or, if it has another algorithm, over that one's defaults."""
    if not isinstance(own, Mapping) or own.get("frozen") is not None or own.get("script") is not None:
        return own
    own = _merged([Document(dict(own))])
    shared = data.get("algorithm", {}).get("name", "ppo")
    try:
        algorithm = find_algorithm(own.get("algorithm", {}).get("name", shared))
    except InputError as error:
        raise placed_error(layers, ("policies", name, "algorithm"), str(error)) from None
    same, keys = algorithm is find_algorithm(shared), ("algorithm", "network", "connectors", "init_from")
    its_defaults = defaults.layers(algorithm, _known_length(data), {"init_from": data.get("init_from")} | own)
    below = [data] if same else [*its_defaults, given | {"algorithm": {}}]
    common = [Document({key: each[key] for key in keys if key in each}) for each in below]
    lower = _merged([Document({"algorithm": {"name": algorithm}, "network": {}}), *common])
    if stored is not None and not same:
        lower |= defaults.kept_from(stored.get("policies", {}).get(name, {}), algorithm)
    inherited = _inherited(lower | own, name, algorithm, lower) if stored is None else {}
    shared_keys = ("algorithm", "network", "connectors") if same else ("network", "connectors")
    chosen = {key: given[key] for key in shared_keys if key in given}
    return _merged([Document(each) for each in (lower, inherited, chosen, own)])


def _plan(parameters: Any, layers: Sequence[Document]) -> Plan:
    if parameters is None or isinstance(parameters, Plan):
        return parameters or Plan()
    if isinstance(parameters, str | os.PathLike):
        return read_plan(parameters)
    located = layers[0].section("environment_parameters") if "environment_parameters" in layers[0].data else None
    return parse_plan(Document(parameters, *((located.source, located.lines) if located else ())))


def _frameworks_needed(data: dict[str, Any], layers: Sequence[Document]) -> Iterator[tuple[str, str | None]]:
    try:
        target = references.split(data.get("network", {}).get("module"))[0]
        module = references.resolve(target, "network", {}) if isinstance(target, str) else target
    except InputError as error:
        raise placed_error(layers, ("network", "module"), str(error)) from None
    yield "the network", framework_needed_by(module)
    with suppress(InputError):  # validation will say where
        rule = read_rule(data.get("algorithm", {}).get("optimizer", "adam"))
        yield "the optimizer", rule.framework if isinstance(rule, LibraryRule) else None


def _with_horizon(config: Config, layers: Sequence[Document]) -> Config:
    stop = config.stop
    if not any(value is not None for value in as_dict(stop).values()):
        stop = stop.model_copy(update={"steps": DEFAULT_STEPS})
    horizon = config.horizon or stop.steps
    algorithms = [each.algorithm for each in config.policies.values() if each.algorithm] or [config.algorithm]
    for name, value in (pair for each in algorithms for pair in each.schedulable().items()):
        if horizon is None and isinstance(value, Schedule) and value.steps is None:
            message = f"the schedule of algorithm.{name} has no length; set its steps, or stop.steps, or horizon"
            raise placed_error(layers, ("algorithm", name), message)
    return config.model_copy(update={"stop": stop, "horizon": horizon})
