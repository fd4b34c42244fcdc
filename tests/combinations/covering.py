"""Few rows of levels, one level of each feature, in which every pair that is not refused occurs."""

from collections import Counter
from itertools import combinations

from combinations.features import FEATURES, IDLE, REFUSALS, SHARDS_ON_DEVICE

LEVELS = [(feature, name) for feature, names in FEATURES.items() for name in names]
REFUSED = {frozenset(pair) for refusal in REFUSALS for pair in refusal.pairs}
JAX = ("framework", "jax")
COSTLY = {JAX, ("backend", "process"), ("backend", "ray"), ("resume", "yes"), ("learners", "two")}
"""Taken only where they cover a new pair."""
COMPILES = {("resume", "yes"), ("policies", "separate"), ("memory", "lstm"), ("memory", "gru")}
"""Each multiplies the time that JAX compiles for, so the two meet no more often than they must."""


def completed(chosen, preference=lambda level, chosen: 0, without=()):
    """The `chosen` levels and one of each other feature, none refused with one before it. None if there is no way.

    `preference(level, chosen)` is a key by which the least goes first.
    """
    if SHARDS_ON_DEVICE.issubset(chosen):
        return None
    if (feature := next((each for each in FEATURES if each not in dict(chosen)), None)) is None:
        return {each: dict(chosen)[each] for each in FEATURES}
    fitting = [x for x in LEVELS if x[0] == feature and x not in without and all({x, y} not in REFUSED for y in chosen)]
    fitting.sort(key=lambda level: preference(level, chosen))
    return next(filter(None, (completed([*chosen, level], preference, without) for level in fitting)), None)


def spoilers(pair):
    """The other levels that would leave one of a pair's features unused."""
    return {level for level, unused in IDLE.items() if level not in pair and any(x in unused for x, _ in pair)}


def covering_rows():
    """Greedily: each row starts from a pair that is still missing, and adds the levels that cover the most."""
    pairs = (frozenset(pair) for pair in combinations(LEVELS, 2) if pair[0][0] != pair[1][0])
    missing, uses, rows = {pair: spoilers(pair) for pair in pairs if pair not in REFUSED}, Counter(), []

    def covers(pair, levels):
        return pair in missing and missing[pair].isdisjoint(levels)

    def preference(level, chosen):
        new = [frozenset((level, other)) for other in chosen]
        wasteful = any(JAX in pair and pair & COMPILES and pair not in missing for pair in new)
        return wasteful, -sum(covers(pair, chosen) for pair in new), level in COSTLY, uses[level]

    while missing:
        first = next(iter(missing))
        row = completed(sorted(first), preference, missing[first])
        assert row, f"no run can have {sorted(first)}; add the pair to the refusals"
        for pair in map(frozenset, combinations(row.items(), 2)):
            if covers(pair, row.items()):
                del missing[pair]
        uses.update(row.items())
        rows.append(row)
    return rows


def rows_for_jax():
    """One for each algorithm, which between them have every level that applies to a `JaxEnv`."""
    never = {("envs", "vector"), ("mask", "info"), *(("agents", name) for name in ("parallel", "turns"))}
    uses, rows = Counter(), []

    def preference(level, chosen):
        return uses[level] and level in COSTLY and level != ("resume", "yes"), uses[level]

    for name in FEATURES["algorithm"]:
        rows.append(completed([("algorithm", name), ("agents", "one")], preference, never))
        uses.update(rows[-1].items())
    assert set(LEVELS) - never - set(uses) == {("policies", "separate"), ("policies", "self_play")}
    return [row | {"envs": "jax"} for row in rows]
