"""Write docs/api.md, and the stub through which editors see the lazy names, from `swath.__all__`."""

import ast
import dataclasses
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import swath
from swath.config.algorithms import BUILT_IN, find_algorithm

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
STUB = Path(__file__).parents[1] / "src" / "swath" / "__init__.pyi"
INTRODUCTION = """\
<!-- Generated: edit the docstrings in the source, then run .venv/bin/python scripts/api_reference.py -->
# API reference

What this page lists, or the manual shows, is public. Everything else is private and may change, Swath's submodules
included. A type shown without `swath.` is one that you are given, and need not import.
 [Concepts](concepts.md) defines the words.

An `Array` is NumPy's, or inside a loss the framework's. `Nested` is an array, or dicts and tuples of them, and
`Weights` is `{name: array}`.
"""

TOPICS = {
    "Training": ["checking", "training.starting", "config.schema", "training.run", "envs"],
    "Evaluation": [
        "evaluation.scores",
        "evaluation.grids",
        "evaluation.estimates",
        "evaluation.matches",
        "reports.heat_maps",
        "parameters",
    ],
    "Deploying": [
        "policies.saving",
        "policies.network_policy",
        "policies.tabular",
        "policies.player",
        "policies.export",
        "evaluation.videos",
    ],
    "Hooks": ["sampling.stages", "training.hooks"],
    "Episodes": ["episodes", "nested"],
    "Sampling": ["sampling", "policies.protocol"],
    "Replay": ["replay", "policies.explorers"],
    "Networks": ["networks"],
    "Connectors and losses": ["connectors", "learning.extra_losses", "networks.predictions", "frameworks"],
    "Algorithms": ["algorithms", "settings", "learning", "tabular", "episodes.returns"],
    "Datasets and models": ["datasets", "evaluation.recording", "world_models", "policies.planner", "policies.advice"],
    "Studies and reports": ["studies", "reports"],
    "Errors": ["errors"],
}
"""A name goes with the longest prefix of its module, in this order."""

GIVEN = [
    "policies.network_policy:NetworkPolicy",
    "policies.tabular:TabularPolicy",
    "networks.network:Network",
    "studies.trials:Trial",
]
"""Types that public functions hand out, and that `swath` does not export."""

MEMBERS = {
    "Algorithm": "optimizer critic_learning_rate defaults asynchronous learns_from uses_framework start",
    "BoundModel": "weights xp frozen target write __call__",
    "Choice": "view distribution outputs greedy sample random",
    "Chunks": "episode_id env t_started lookback length terminated truncated agent_id parameters end_rows step_rows",
    "Comparison": "groups envs overall differing_settings warnings to_json",
    "Dataset": "path metadata num_steps observation_space action_space batches",
    "Ensemble": "rollout_length learn imagine get_state set_state",
    "EnvUpdate": "parameters task env reset",
    "EpisodeBatch": """columns chunks observation_space action_space num_steps num_rows with_columns steps windows
        padded minibatches select joined split concatenate finished episodes from_episodes""",
    "ExtraLoss": "loss window stride weight count initial_weights name",
    "GridEvaluation": "cells overall is_binned return_mean to_json",
    "Learner": "model policy lookback rng load predict fit get_weights get_state set_state close",
    "MixedReplay": "real imagined real_share",
    "MLP": "initial_weights __call__",
    "Network": "size action_space action_size critic_prefixes target_prefixes",
    "Noise": "uniform normal gumbel generator",
    "ReplayTrainer": "learner policy replay update observed stored learn get_state set_state close",
    "ShardedTrainer": "",
    "TableValues": "entries of options move",
    "NetworkPolicy": "get_weights set_weights greedy player act",
    "OffPolicy": "trainer steps_per_window",
    "Prediction": """inputs features hidden policy outputs mode log_prob entropy value_of values critics min_q
        frozen detached""",
    "RandomPolicy": "",
    "ReplayBuffer": """capacity nbytes indices add update_priorities get set sample following get_state set_state
        save load""",
    "Run": """config folder policy trainer sampler env_steps episodes iterations seconds progress return_mean metrics
        history evaluation settings stop_reason inexact_resume set log stop""",
    "Sampler": "factory steps version lag restarts dropped_steps close sample ahead stream publish call",
    "Schedule": "start end steps fraction",
    "Setup": "spaces network seed time_limit workers envs seed_for model reward_normalizer learner trainer",
    "Stop": "reason",
    "TabularControl": "table trainer",
    "TabularPrediction": "policy table trainer",
    "TabularModel": "learn imagine get_state set_state",
    "TabularPolicy": "values greedy player act",
    "Windows": """mask indices weights __getitem__ observations actions rewards next_observations terminated truncated t
        action_masks next with_columns mean masked""",
    "Worker": "index factory policy start update_agent update_env collect close",
    "WorkerFactory": """env workers envs_per_worker fragment_length seed max_episode_length worker_class vector lookback
        parameters keep_infos keep_frames hooks policy_for with_state""",
}
"""The public members of classes that also have members for Swath's own use. Of other classes, all are public."""

PRIVATE = {
    "Episode.from_arrays",
    "Episode.to_arrays",
    "Evaluation.info_keys",
    "Sampler.generation",
    "WorkerFactory.sinks",
    "EnvUpdate.lessons",
}
"""The exceptions among those, and among keywords."""

WITH_INHERITED = ("Encoder", "Head", "Memory", "TabularControl", "TabularPrediction")
"""Classes with public members that a private base class defines."""

RETURNED = """BoundModel Choice Chunks Comparison EpisodeBatch EpisodeSummary Evaluation GridEvaluation Learner
    Network NetworkPolicy Noise Player Prediction Recent Run Setup TableStep TableValues
    TabularPolicy Trial View Windows Worker""".split()  # noqa: SIM905
"""Classes that only Swath constructs."""


def render() -> str:
    things = {thing.__name__: thing for thing in (pkgutil.resolve_name(f"swath.{each}") for each in GIVEN)}
    things |= {name: getattr(swath, name) for name in swath.__all__}
    algorithms = {find_algorithm(key).__name__: key for key in BUILT_IN}
    places = {name: place(name, thing) for name, thing in things.items() if name not in algorithms}
    parts = [INTRODUCTION, " · ".join(f"[{topic}](#{topic.lower().replace(' ', '-')})" for topic in TOPICS)]
    for topic in TOPICS:
        parts.append(f"## {topic}")
        if topic == "Algorithms":
            links = (f"[`swath.{name}`](config.md#algorithm-{key})" for name, key in algorithms.items())
            parts.append(f"These take their settings as keywords: {', '.join(links)}.")
        for name in sorted((name for name in places if places[name][0] == topic), key=places.__getitem__):
            parts += entry(name, things[name])
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def render_stub() -> str:
    """The imports are in the order that ruff gives them."""
    homes = {name: home(name, getattr(swath, name)).__name__ for name in swath.__all__}
    names = sorted(homes, key=lambda name: (homes[name], not name.isupper(), name[0].islower(), name.lower()))
    imports = "".join(f"from {homes[name]} import {name} as {name}\n" for name in names)
    return f"# Generated by scripts/api_reference.py.\n\n{imports}\n__version__: str\n"


def place(name: str, thing: Any) -> tuple[str, int, str, int]:
    """Its topic, and what orders it there."""
    module = home(name, thing).__name__.removeprefix("swath.")
    matches = [(topic, each) for topic, all_ in TOPICS.items() for each in all_ if f"{module}.".startswith(f"{each}.")]
    if not matches:
        raise LookupError(f"no topic in TOPICS covers {name}, of {module}")
    topic, prefix = max(matches, key=lambda match: len(match[1]))
    return topic, TOPICS[topic].index(prefix), module, definition(name, thing)[0].lineno


def home(name: str, thing: Any) -> Any:
    """The module that defines it."""
    return sys.modules[swath._HOMES.get(name) or thing.__module__]


def definition(name: str, thing: Any) -> tuple[ast.AST, str]:
    return statements(ast.parse(inspect.getsource(home(name, thing))).body)[name]


def statements(body: list[ast.stmt]) -> dict[str, tuple[ast.AST, str]]:
    """What a body defines, by name and with docstrings. That of a variable is the text under it."""
    found: dict[str, tuple[ast.AST, str]] = {}
    for node, after in pairwise([*body, None]):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found.setdefault(node.name, (node, ast.get_docstring(node) or ""))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            text = after.value.value if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant) else ""
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = [ast.unparse(each) for target in targets for each in getattr(target, "elts", [target])]
            for name in names:  # under several, it is for those that it names
                meant = len(names) == 1 or f"`{name.removeprefix('self.')}`" in text
                found.setdefault(name, (node, inspect.cleandoc(text) if meant else ""))
    return found


def in_order(node: ast.AST) -> Iterator[ast.stmt]:
    """The statements inside a node, at any depth."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
            yield from in_order(child)


def entry(name: str, thing: Any) -> Iterator[str]:
    node, text = definition(name, thing)
    yield f"### `{'swath.' if name in swath.__all__ else ''}{name}`"
    if inspect.isfunction(thing):
        yield f"`{signature(name, thing, node)}`"
    elif isinstance(node, ast.ClassDef):
        if name not in RETURNED and (dataclasses.is_dataclass(thing) or "__init__" in statements(node.body)):
            yield f"`{signature(name, thing)}`"
        if issubclass(thing, Exception):
            text += f" It is a kind of {' and '.join(f'`{base.__name__}`' for base in thing.__bases__)}."
    yield "\n\n".join(each for each in text.split("\n\n") if not each.startswith(">>>"))
    if thing is swath.Config:
        yield "Its keywords are the keys of a [config](config.md)."
    elif isinstance(node, ast.ClassDef) and swath.Stop not in thing.__bases__:
        yield from members(thing, node)


def members(cls: type, node: ast.ClassDef) -> Iterator[str]:
    """A table of those with a docstring, and a line for the others unless the constructor shows them."""
    found = statements(node.body)
    for base in cls.__bases__ if cls.__name__ in WITH_INHERITED else ():
        if base.__module__ == cls.__module__ and base.__name__ not in swath.__all__:
            found = statements(definition(base.__name__, base)[0].body) | found
    if "__init__" in found:
        set_there = statements(list(in_order(found["__init__"][0]))).items()
        found = {key.removeprefix("self."): each for key, each in set_there if key.startswith("self.")} | found
    names = [key for key in found if key.isidentifier() and key[0] != "_" and f"{cls.__name__}.{key}" not in PRIVATE]
    names = MEMBERS[cls.__name__].split() if cls.__name__ in MEMBERS else names
    if missing := set(names) - set(found):
        raise LookupError(f"MEMBERS lists what {cls.__name__} lacks: {', '.join(sorted(missing))}")
    shown = dataclasses.is_dataclass(cls) and cls.__name__ not in RETURNED
    rows, others = [], []
    for name in names:
        (member, text), value = found[name], getattr(cls, name, None)
        label = signature(name, value, member) if inspect.isroutine(value) and callable(value) else name
        if isinstance(vars(cls).get(name), classmethod | staticmethod):
            label = f"{cls.__name__}.{label}"
        if text:
            cells = f"`{label}`", " ".join(text.split())
            rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        elif not (shown and name in cls.__dataclass_fields__):
            others.append(f"`{label}`")
    if rows:
        yield "\n".join(["| Member | Meaning |", "|---|---|", *rows])
    if others:
        yield f"{'Also' if rows else 'Members'}: {', '.join(others)}."


def signature(name: str, function: Any, node: ast.AST | None = None) -> str:
    """With defaults and the result's type, but without the parameters' types."""
    parts = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if each.kind is each.VAR_KEYWORD and hasattr(each.annotation, "__args__"):  # the keys of an unpacked TypedDict
            parts += [] if "*" in parts else ["*"]
            parts += [f"{key}=..." for key in each.annotation.__args__[0].__annotations__]
        elif each.name != "self" and f"{name}.{each.name}" not in PRIVATE:
            stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
            default = getattr(each.default, "__name__", None) or repr(each.default).replace("<factory>", "...")
            parts.append(stars + each.name + ("" if each.default is each.empty else f"={default}"))
    result = ast.unparse(node.returns).replace("'", "") if isinstance(node, ast.FunctionDef) and node.returns else "Any"
    return f"{name}({', '.join(parts)})" + ("" if result in ("Any", "None") or name == "model" else f" -> {result}")


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
    STUB.write_text(render_stub(), encoding="utf-8")
