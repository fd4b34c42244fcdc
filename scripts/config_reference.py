"""Write docs/config.md from the config's types and the docstrings under their fields."""

import ast
import inspect
import json
import types
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from swath.config import limits, teachers
from swath.config.algorithms import BUILT_IN, find_algorithm
from swath.config.plain import to_plain
from swath.config.schema import Config
from swath.connectors.protocol import MAX_LOOKBACK
from swath.learning.algorithm import Algorithm
from swath.learning.extra_losses import MAX_STEPS
from swath.networks.layers import MAX_WEIGHTS
from swath.settings import Schedule, Settings

PAGE = Path(__file__).parents[1] / "docs" / "config.md"
INTRODUCTION = """\
<!-- Generated: edit the docstrings in the source, then run .venv/bin/python scripts/config_reference.py -->
# Config

A config is a YAML file, a dict or a `swath.Config`. Only `env` is required, and an unknown key at any depth is an
error. "Steps" are env steps, summed over all envs. Like a script, a config names code to run (`module:name`), so
read one before you train with it.

```yaml
env: Pendulum-v1
algorithm:
  learning_rate: {start: 1e-3, end: 1e-4}
network: {hidden: [128, 128]}
stop: {steps: 2e5}
```

## Layers

Each layer overrides those below it. Mappings merge key by key, and a list replaces a list. If a layer names a
different optimizer or part, such as another CNN, the arguments of the one that it replaces are dropped.

1. Flags: `--env`, `--algo`, `--steps` and `--seed`, then `--set dotted.key=value`, whose value is YAML.
2. The file, dict or `Config`. A typed object such as `swath.PPO(epochs=4)` sets only the fields that you pass.
3. The algorithm's preset: its tuned hyperparameters for the env. A run reports which preset it uses. Your own `stop`
   replaces the preset's. If a run outlasts a preset's schedule that falls to 0, it goes on at a tenth of the
   schedule's starting value.
4. The defaults on this page. Some depend on the run's length. If the run has no `horizon`, they and their schedules
   assume a million steps, or 100,000 in DQN, SAC, TD3, CrossQ and MBPO, 200,000 in `distill` and 400,000 in IQL.

The merged config is `run.config`, and is saved as `config.yaml` in the [run folder](runs.md).

```python
import swath

config = swath.Config(env="CartPole-v1", algorithm=swath.PPO(epochs=4), stop={"steps": 50_000})
```

## Files

Files and the values of flags are YAML 1.2, which includes JSON. `1e-4` and `5_000` are numbers, while `yes`, `no` and
dates are text. `<<` merges mappings, and each alias is a copy. A file named `.json` may have `//` and `/* */` comments.

A file is in UTF-8, UTF-16 or UTF-32. It may be 1 MB long and 50 levels deep, and its aliases may repeat 1 MB. A
duplicate key is an error. So is a look-alike character that would silently change an unquoted value, such as a no-break
space after a colon or curly quotes around a name. Text in straight quotes is kept as it is.

Tags give the Python values that YAML lacks. None of them imports or runs code, and a hashable value can be a key.

| Type | Written as |
|---|---|
| `tuple` | `!tuple [4, 0]` or `!!python/tuple [4, 0]` |
| `set`, `frozenset` | `!set [a, b]`, `!frozenset [a, b]` |
| `bytes` | `!!binary aGk=`, in Base64 |
| `complex`, `range` | `!complex [1, 2]`, `!range [0, 10, 2]` |
| `pathlib.Path` | `!path maps/maze.txt` |
| `date`, `datetime` | `!date 2024-01-02`, `!datetime 2024-01-02T09:30` |
| `timedelta` | `!timedelta [1, 30]`: days, seconds and microseconds |
| NumPy array | `!array {dtype: float32, data: [[1, 2], [3, 4]]}`, or flat `data` with a `shape` |
| NumPy scalar | `!scalar {dtype: int8, data: 3}` |
"""
LIMITS_TEXT = f"""\
## Limits

A size past its limit is refused before training starts. So is a batch, a replay buffer or a number of worker processes
that cannot fit the machine's memory. An MLP has at most {limits.MAX_LAYERS:,} layers and {MAX_WEIGHTS:,} weights,
and a connector such as `history` looks back at most {MAX_LOOKBACK:,} steps. An extra loss's `window`, `stride` and
`count` × `window` are at most {MAX_STEPS:,}. For a list, the limit below is that of each entry.
A resumed run keeps the sizes that it has trained with, even if they are past these limits.
"""
NOUNS = {int: "integer", float: "number", bool: "boolean", str: "text", dict: "mapping", Any: ""}
SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def render() -> str:
    parts = [INTRODUCTION, *sections(Config, "")]
    for name in BUILT_IN:
        algorithm = find_algorithm(name)
        parts += [f"## `algorithm: {name}`\n", summary(algorithm) or summary(inspect.getmodule(algorithm))]
        if algorithm.defaults:
            listed = ", ".join(f"`{key}: {as_yaml(value)}`" for key, value in algorithm.defaults.items())
            parts.append(f"Its defaults for the other sections: {listed}.\n")
        if algorithm.defaults_for.__doc__ not in (None, Algorithm.defaults_for.__doc__):
            parts.append(f"{' '.join(algorithm.defaults_for.__doc__.split())}\n")
        parts += [table(algorithm, "algorithm."), *subsections(algorithm, "algorithm.", "###")]
    for name, settings in teachers.BUILT_IN.items():
        parts += [f"## `teacher: {name}`\n", summary(settings), table(settings, "teacher.")]
    parts += ["## Schedules\n", summary(Schedule), "[Hooks](hooks.md) can change any setting that takes a schedule.\n"]
    return "\n".join(filter(None, [*parts, table(Schedule, ""), LIMITS_TEXT, limits_table()]))


def limits_table() -> str:
    keys_by_limit: dict[int, list[str]] = {}
    for keys, most in ({(key,): most for key, most in limits.LIMITS.items()} | limits.PRODUCTS).items():
        keys_by_limit.setdefault(most, []).append(" × ".join(f"`{key}`" for key in keys))
    rows = (f"| {most:,} | {', '.join(keys)} |" for most, keys in sorted(keys_by_limit.items()))
    return "\n".join(["| At most | Of |", "|---|---|", *rows, ""])


def sections(model: type[Settings], prefix: str, level: str = "##") -> Iterator[str]:
    yield f"{level} `{prefix[:-1]}`\n" if prefix else "## Top level\n"
    yield summary(model)
    yield table(model, prefix)
    yield from subsections(model, prefix, level)


def subsections(model: type[Settings], prefix: str, level: str) -> Iterator[str]:
    for name, field in model.model_fields.items():
        if section := section_of(field):
            yield from sections(section, f"{prefix}{name}.", level)


def section_of(field: FieldInfo) -> type[Settings] | None:
    """The type of a field whose keys get a table of their own."""
    kinds = (field.annotation, *get_args(field.annotation))
    models = (kind for kind in kinds if get_origin(kind) is None and inspect.isclass(kind))
    return next((kind for kind in models if issubclass(kind, Settings) and kind not in (Algorithm, Schedule)), None)


def table(model: type[Settings], prefix: str) -> str:
    meanings, rows = field_docstrings(model), ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
    for name, field in model.model_fields.items():
        if name in Algorithm.model_fields and not getattr(model, "uses_framework", True):
            continue
        kind, default = in_words(field.annotation, field.metadata), "required"
        if not field.is_required():
            value = field.get_default(call_default_factory=True)
            default = "" if section_of(field) and value is not None else f"`{as_yaml(value)}`"
        if section_of(field):
            kind = f"[mapping](#{prefix.replace('.', '')}{name})"
        cells = (f"`{name}`", kind, default, meanings.get(name, ""))
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(rows) + "\n"


def in_words(kind: Any, metadata: Sequence[Any] = ()) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return in_words(arguments[0], [rule for each in arguments[1:] for rule in getattr(each, "metadata", [each])])
    if origin in (Union, types.UnionType):
        return " or ".join(in_words(each) for each in arguments)
    if origin is Literal:
        return ", ".join(f"`{each}`" for each in arguments)
    if origin in (tuple, list):
        return f"list of {item}" if (item := in_words(arguments[0])) else "list"
    special = {Schedule: "[schedule](#schedules)", Algorithm: "name or mapping", types.NoneType: "`null`"}
    bounds = {sign: getattr(rule, key) for rule in metadata for key, sign in SIGNS.items() if hasattr(rule, key)}
    if "≥" in bounds and bounds.get(">", -1) >= bounds["≥"]:
        del bounds["≥"]
    limits = ", ".join(f"{sign} {value:g}" for sign, value in bounds.items())
    return f"{(NOUNS | special).get(origin or kind, 'mapping')} {limits}".strip()


def as_yaml(value: Any) -> str:
    return json.dumps(to_plain(value)).replace('"', "")


def summary(thing: Any) -> str:
    """The first paragraph of its own docstring, not an inherited one."""
    text = vars(thing).get("__doc__")
    return inspect.cleandoc(text).split("\n\n")[0] + "\n" if text else ""


def field_docstrings(model: type) -> dict[str, str]:
    found = {}
    for owner in reversed([each for each in model.__mro__ if issubclass(each, Settings)]):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = " ".join(text.split())
    return found


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
