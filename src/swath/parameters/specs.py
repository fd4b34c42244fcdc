"""Reading one parameter's value, in any of its forms.

0.5
{uniform: [0.1, 2]}
{sampler-type: uniform, min_value: 0.1, max_value: 2}
{sampler_type: uniform, sampler_parameters: {min_value: 0.1, max_value: 2}}
"""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from swath.envs.setters.routes import Value
from swath.errors import InputError, suggest
from swath.files.imports import import_object
from swath.parameters.distributions import (
    BUILT_IN,
    DISTRIBUTIONS,
    build_distribution,
    check_distribution,
    spelling,
)
from swath.parameters.entries import NUMBER, Entry, Expected, Whole
from swath.parameters.plan import DistributionSpec

# ML-Agents fills these in under `sampler_parameters`, so its files may leave them out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "constant": {"value": 0.0},
    "uniform": {"min_value": 0.0, "max_value": 1.0},
    "gaussian": {"mean": 1.0, "st_dev": 1.0},
    "multirange_uniform": {"intervals": [[0.0, 1.0]]},
}
_TAKES_A_LIST = ("choice", "multirange_uniform")


def _ordered(pair: list[float]) -> list[float]:
    if pair[0] > pair[1]:
        raise ValueError(f"{pair} is reversed; low must not be above high")
    return pair


_Pair = Annotated[list[float], Field(min_length=2, max_length=2), AfterValidator(_ordered)]
_SEED = Expected("a whole number, -1 or more", Whole, ge=-1)
_ARGUMENTS = dict.fromkeys(["min_value", "max_value", "mean"], NUMBER) | {
    "st_dev": Expected("a number, 0 or more", float, ge=0),
    "value": Expected("a finite number, true, false or text", Value),
    "values": Expected("a list of one or more numbers, booleans or texts", list[Value], min_length=1),
    "weights": Expected("a list of numbers, each 0 or more", list[Annotated[float, Field(ge=0)]]),
    "intervals": Expected("a list of pairs [low, high], such as [[1, 2], [5, 8]]", list[_Pair], min_length=1),
}
"""Of the built-in distributions."""


def parse_spec(entry: Entry) -> DistributionSpec:
    """The distribution that an entry describes."""
    return replace(_parse(entry), origin=str(entry.error("")))


def _parse(entry: Entry) -> DistributionSpec:
    if not isinstance(entry.data, Mapping):
        value = entry.plain()
        if not isinstance(value, int | float | str) or value == "":
            raise entry.wrong("a value, or a distribution such as {uniform: [1, 2]} or {choice: [1, 2]}")
        return DistributionSpec.constant(value)
    given = entry.fields(["sampler_type", "sampler_parameters"], others=True)
    if "sampler_type" not in given:
        return _short_form(entry, given)
    kind, cls = _find(given.pop("sampler_type"))
    if "sampler_parameters" not in given:
        return _build(entry, kind, cls, given, {})
    nested = entry.fields(["sampler_type", "sampler_parameters"])["sampler_parameters"]
    return _build(nested, kind, cls, {} if nested.data is None else nested.mapping(), _DEFAULTS.get(kind, {}))


def _short_form(entry: Entry, given: dict[str, Entry]) -> DistributionSpec:
    """The distribution's name is a key. It holds the arguments, and more may stand beside it."""
    known = set(map(spelling, DISTRIBUTIONS))
    keys = [key for key in given if spelling(key) in known or ":" in key]
    if len(keys) > 1:
        raise given[keys[1]].error(f"expected one distribution, but found {' and '.join(keys)}")
    if not keys:
        for key in given:
            hint = suggest(key, [*DISTRIBUTIONS, "sampler_type", "curriculum"])
            if hint.endswith("?") and key != "sampler_parameters":
                raise given[key].error(f"unknown key; {hint}")
        raise entry.error(f"missing sampler_type, one of {', '.join(DISTRIBUTIONS)}")
    held = given.pop(keys[0])
    kind, cls = _find(Entry(held.document, held.keys, keys[0]))
    if isinstance(held.data, Mapping) or held.data is None:
        arguments = held.mapping() if held.data else {}
    else:
        spread = isinstance(held.data, list | tuple | np.ndarray) and kind not in _TAKES_A_LIST
        items, names = held.items() if spread else [held], list(_signature(cls)[0])
        if len(items) > len(names):
            raise held.error(f"{len(items)} values are too many for {kind}({', '.join(names)})")
        arguments = dict(zip(names, items, strict=False))
    if twice := arguments.keys() & given.keys():
        raise given[min(twice)].error(f"{min(twice)} is given twice")
    return _build(held, kind, cls, arguments | given, {})


def _find(entry: Entry) -> tuple[str, type]:
    """The class that an entry names, and its proper name."""
    name = entry.text()
    for kind, cls in DISTRIBUTIONS.items():
        if spelling(kind) == spelling(name) or cls is entry.data:
            return kind, cls
    if ":" not in name:
        raise entry.error(f"unknown distribution {name}; {suggest(name, DISTRIBUTIONS)}")
    try:
        cls = entry.data if callable(entry.data) else import_object(name)
        check_distribution(cls)
    except InputError as error:
        raise entry.error(str(error)) from error
    return name, cls


def _signature(cls: type) -> tuple[dict[str, bool], bool]:
    """Whether each of a constructor's arguments is required, and whether it takes others too."""
    parameters = inspect.signature(cls).parameters.values()
    named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    required = {each.name: each.default is each.empty for each in named if each.name != "seed"}
    return required, any(each.kind is each.VAR_KEYWORD for each in parameters)


def _build(entry: Entry, kind: str, cls: type, given: dict[str, Entry], defaults: dict[str, Any]) -> DistributionSpec:
    names, takes_others = _signature(cls)
    required = [name for name in names if names[name] and name not in defaults]
    fields = entry.match(given, [*names, "seed"], required, others=takes_others)
    seed = fields.pop("seed").read(_SEED) if "seed" in fields else -1
    # A choice, or a user's class, may well want the text "01".
    is_built_in, arguments = cls in BUILT_IN.values(), dict(defaults)
    for name, each in fields.items():
        arguments[name] = each.plain(unquote=(unquote := is_built_in and name != "values"))
        if is_built_in and (names[name] or each.data is not None):
            each.read(_ARGUMENTS[name], unquote=unquote)
    try:
        distribution = build_distribution(cls, arguments)
    except Exception as error:
        message = str(error) if isinstance(error, InputError) else f"{kind} raised {error!r}"
        raise fields.get(message.partition(" ")[0], entry).error(message) from error
    if not getattr(distribution, "repeats", True):
        entry.warn(f"{kind} gives other values from the same seed, so the run can neither repeat nor resume exactly")
    for name in sorted(defaults.keys() - fields.keys()):
        entry.warn(f"{name} is missing; using ML-Agents' default, {defaults[name]}")
    return DistributionSpec(kind, arguments, distribution, None if seed == -1 else seed)
