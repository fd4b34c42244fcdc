"""The runs that a sweep consists of: their configs and their folders."""

import hashlib
import itertools
import json
import logging
import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from swath.config.plain import to_plain
from swath.config.resolving import ConfigSource, resolve_config
from swath.config.schema import Config
from swath.errors import InputError
from swath.files import references
from swath.files.documents import read_document
from swath.files.writing import is_writable, write_document
from swath.policies.saving import POLICY_FILE, read_saved
from swath.runs import building, changes, multi_agent

log = logging.getLogger("swath")
MOST_TRIALS = 100_000


@dataclass
class Trial:
    """One run of a sweep."""

    variant: dict[str, Any]
    """The trial's values of the varied config keys."""
    config: Config
    folder: Path
    status: Literal["waiting", "skipped", "finished", "failed"] = "waiting"
    """The state of the trial. `skipped` means that its run had finished before this sweep began."""
    error: str | None = None
    """The error message, if the run failed."""


def plan_trials(
    source: ConfigSource, out: Path, seeds: int, vary: Mapping[str, Sequence[Any]], overrides: Mapping[str, Any]
) -> list[Trial]:
    """`seeds` runs, in folders under `out`, of each combination of the values in `vary`."""
    for name, given in {"vary": vary, "overrides": overrides}.items():
        if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
            raise InputError(f"{name} must be a mapping whose keys are dotted, such as algorithm.gamma, not {given!r}")
    for key, values in vary.items():
        if key == "seed":
            raise InputError("seed cannot be varied; give the number of seeds, and the first one as the config's seed")
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise InputError(f"{key} needs a list of values to vary over, not {values!r}")
    if (count := seeds * math.prod(map(len, vary.values()))) > MOST_TRIALS:
        raise InputError(f"seeds times variants is {count:,} runs, and the limit for one sweep is {MOST_TRIALS:,}")
    variants = [dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values())]
    if isinstance(source, str | os.PathLike) and Path(source).is_file():  # it is read again after the user's imports
        source = Path(source).absolute()
    configs, seen = [resolve_config(source, {**overrides, **variant}) for variant in variants], dict[str, Any]()
    for variant, config in zip(variants, configs, strict=True):
        settings = repr(sorted(changes.as_texts(to_plain(config))))
        if (first := seen.setdefault(settings, variant)) is not variant:
            cure = "; a file must be able to tell the values apart" * (references.PYTHON_ONLY in settings)
            raise InputError(f"{variant_text(first):.200} and {variant_text(variant):.200} give the same config{cure}")
    names = _folder_names(variants)
    for index, (variant, name) in enumerate(zip(variants, names, strict=True)):
        if (stored := _of_first_release(out / name)) is not None:
            configs[index] = resolve_config(source, {**overrides, **variant}, stored=stored)
    return [  # seed by seed, so that a sweep which is cut short has some of every variant
        Trial(variant, config.model_copy(update={"seed": config.seed + n}), out / name / f"seed-{config.seed + n}")
        for n in range(seeds)
        for variant, config, name in zip(variants, configs, names, strict=True)
    ]


def _of_first_release(variant: Path) -> dict[str, Any] | None:
    """The config of a variant's runs, if they had that release's defaults. All its seeds go on with those."""
    runs = (file.parent for file in sorted(variant.glob(f"seed-*/{POLICY_FILE}")))
    with suppress(StopIteration, InputError):
        return None if "config" in read_saved(run := next(runs)) else dict(read_document(run / "config.yaml").data)
    return None


def variant_text(variant: Mapping[str, Any]) -> str:
    return ",".join(f"{key}={_text(variant[key])}" for key in sorted(variant))


def _text(value: Any) -> str:
    with suppress(TypeError):  # JSON has no tuples as keys
        if references.PYTHON_ONLY not in str(plain := to_plain(value)) or not is_writable(value):
            return plain if isinstance(plain, str) else json.dumps(plain, separators=(",", ":"))
    return write_document(value).strip() if is_writable(value) else str(plain)


def _folder_names(variants: Sequence[Mapping[str, Any]]) -> list[str]:
    """Names that are safe in any shell and file system. One that had to change gets a hash of what it was."""
    texts, names = [variant_text(each) for each in variants], []
    alike = Counter(text.lower() for text in texts)
    plains = [ascii(sorted(to_plain(dict(variant)).items())) for variant in variants]
    twins = Counter(plains)  # such as a tuple and a list, or two sets
    for variant, text, plain in zip(variants, texts, plains, strict=True):
        name = re.sub(r"[^A-Za-z0-9=,.+_-]+", "_", text)[:100].strip("._")
        if name != text or alike[text.lower()] > 1:
            typed = write_document(references.describe_arguments(variant)) if twins[plain] > 1 else ""
            name += "-" + hashlib.sha256((plain + typed).encode()).hexdigest()[:8]
        names.append(name)
    return names


def require_unchanged(trials: Sequence[Trial], out: Path) -> None:
    """Refuse a run in `out` that a trial would resume or skip, but that has another config."""
    planned = {trial.folder.parent: trial.config for trial in trials}
    strangers = []
    for file in sorted(out.rglob("config.yaml")):
        if (config := planned.get(file.parent.parent)) is None:
            strangers.append(file.parent)
            continue
        saved = read_document(file).data
        if saved.get("policies") or saved.get("self_play"):  # a game's are spelt out when its run starts
            config = multi_agent.with_policies(config, building.worker_factory(config))
        found = changes.differences(saved, plain := to_plain(config))
        if found and (file.parent / POLICY_FILE).exists() and "config" not in read_saved(file.parent):
            found = changes.differences(saved, references.describe(plain))  # format 1 kept no types
        # A network of the user's decides the framework, and one that a function makes does so only once it is made.
        own_network = any(
            getattr(each.network, "module", None) is not None for each in multi_agent.trained(config).values()
        )
        free = ("seed", "framework") if own_network else ("seed",)
        if words := [f"{key} was {old:.80} and is now {new:.80}" for key, old, new in found if key not in free]:
            listed = "; ".join(words[:3])
            raise InputError(f"{file.parent} has another config: {listed}. Choose another folder, or remove the run")
    if strangers:
        log.warning("%s also holds runs that are no part of this sweep, such as %s", out, strangers[0])
