"""Runs in groups that differ only in the seed, and a short name for each group."""

import json
from collections.abc import Sequence
from typing import Any

from swath.reports.records import Record
from swath.reports.words import assignment, setting_text


def grouped(records: Sequence[Record]) -> tuple[list[tuple[str, list[Record]]], list[str]]:
    """Each group's name and runs, by env and then by their values; and the settings that differ between groups."""
    by_config: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        by_config.setdefault((record.env, _key(record.settings)), []).append(record)
    firsts = [runs[0] for runs in by_config.values()]
    keys = dict.fromkeys(key for each in firsts for key in each.settings)
    differing = [key for key in keys if len({_value(each, key) for each in firsts}) > 1]
    naming = _naming_keys(firsts, differing)
    members = sorted(by_config.values(), key=lambda runs: (runs[0].env, _order(runs[0], naming)))
    return [(_name(runs[0], naming), runs) for runs in members], differing


def canonical(value: Any) -> Any:
    """The same for equal data, whatever the order of its keys, and whether 1 is written as 1.0."""
    return json.loads(json.dumps(value, sort_keys=True), parse_float=_whole_if_possible)


def _key(value: Any) -> str:
    return json.dumps(canonical(value))


def _whole_if_possible(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _value(record: Record, key: str) -> str | None:
    return _key(record.settings[key]) if key in record.settings else None


def _naming_keys(groups: Sequence[Record], differing: Sequence[str]) -> list[str]:
    """A few settings that tell apart the groups on each env.

    Presets make many others differ, so those are preferred whose values recur from env to env.
    """
    chosen = [key for key in differing if key == "algorithm.name"]

    def kinds(keys: Sequence[str], by_env: bool = True) -> int:
        return len({(by_env and each.env, *(_value(each, key) for key in keys)) for each in groups})

    while kinds(chosen) < len(groups):
        chosen.append(max(differing, key=lambda key: (kinds([*chosen, key]), -kinds([*chosen, key], by_env=False))))
    return [key for key in differing if key in chosen]


def _name(record: Record, keys: Sequence[str]) -> str:
    ends = [key.rpartition(".")[2] for key in keys]
    parts = [setting_text(record.settings.get("algorithm.name", "ppo"))]
    for key, end in zip(keys, ends, strict=True):
        if key != "algorithm.name" and key in record.settings:
            parts.append(assignment(end if ends.count(end) == 1 and key.count(".") < 2 else key, record.settings[key]))
    return " ".join(parts)


def _order(record: Record, keys: Sequence[str]) -> list[tuple[Any, ...]]:
    values = (record.settings.get(key) for key in keys)
    return [(0, each) if isinstance(each, int | float) else (1, str(each)) for each in values]
