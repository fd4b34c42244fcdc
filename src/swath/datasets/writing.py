"""Episodes to a Minari dataset, whole or not at all."""

import itertools
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from swath import nested
from swath.datasets.dataset import Dataset, checked, datasets_folder, take_steps
from swath.envs.checks import BadValueError, require_finite
from swath.episodes import spaces
from swath.episodes.batch import EpisodeBatch
from swath.episodes.episode import Episode
from swath.errors import InputError, require

_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v(0|[1-9]\d*)")
_STEPS_PER_WRITE = 1000
_DERIVED = ("total_episodes", "total_steps", "observation_space", "action_space", "data_format", "jpeg_encoding")


def place_for(dataset_id: str, root: Path) -> Path:
    """The folder of a new dataset. An id that is malformed or taken is refused."""
    require("minari", extra="minari")
    if not _ID.fullmatch(dataset_id):
        rule = "a namespace has two characters or more"
        raise InputError(f"a dataset's id is name-v0 or namespace/name-v0, not {dataset_id!r}; {rule}")
    if (place := root / dataset_id).exists():
        raise InputError(f"the dataset {dataset_id} exists already; choose another version, or delete {place}")
    return place


def write_dataset(
    dataset_id: str, episodes: Iterable[Episode], env_spec: EnvSpec | None = None, **metadata: Any
) -> Dataset:
    """Write episodes as a Minari dataset, a few at a time. Each must start at its reset and have its spaces set.

    Images are stored losslessly, and an unfinished episode is marked truncated. From the infos, only the action mask is
    kept, and numbers that come with every observation of an episode. `metadata` is Minari's, such as `description`.
    """
    if isinstance(episodes, Episode | EpisodeBatch | Mapping) or not isinstance(episodes, Iterable):
        raise InputError(f"episodes is a list such as batch.episodes(), not one {type(episodes).__name__}")
    return write_in(datasets_folder(), dataset_id, episodes, {"env_spec": env_spec, **metadata})


def write_in(root: Path, dataset_id: str, episodes: Iterable[Episode], metadata: dict[str, Any]) -> Dataset:
    place, episodes = place_for(dataset_id, root), iter(episodes)
    try:
        root.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".partial-", dir=root)  # Minari skips hidden ones
    except OSError as error:
        raise InputError(f"cannot write in {root}: {error.strerror}") from None
    with scratch:
        if (first := next(episodes, None)) is None:
            raise InputError("a dataset needs at least one episode")
        (folder := Path(scratch.name, "dataset")).mkdir()
        storage, episodes = _storage(folder / "data", first), itertools.chain([first], episodes)
        own = {"dataset_id": dataset_id, "minari_version": require("minari", extra="minari").__version__}
        for name, value in (metadata | own).items():
            if value is not None:
                _store_field(storage, name, value)
        while taken := take_steps(episodes, _STEPS_PER_WRITE):
            storage.update_episodes([_buffer(episode, first) for episode in taken])
        # Minari's own call would look for a relative root in whatever is the working directory by now.
        place.parent.mkdir(parents=True, exist_ok=True)
        for namespace in Path(dataset_id).parents[:-1]:
            if not (marker := root / namespace / "namespace_metadata.json").exists():
                marker.write_text("{}")
        folder.rename(place_for(dataset_id, root))
    written = Dataset(place)
    written.name = dataset_id
    return written


def _store_field(storage: Any, name: str, value: Any) -> None:
    if name in _DERIVED:
        raise InputError(f"a dataset's {name} is filled in when it is written; leave it out")
    try:
        form = value.item() if isinstance(value, np.generic) else value
        if name in ("author", "author_email"):
            form = {value} if isinstance(value, str) else set(value)
        elif name in ("env_spec", "eval_env_spec"):
            form = (EnvSpec.from_json(value) if isinstance(value, str) else value).to_json()
        storage.update_metadata({name: form})
    except (AssertionError, AttributeError, TypeError, ValueError):
        rule = "give text, a list of authors or emails, an EnvSpec, or other data that JSON can hold, as its name says"
        raise InputError(f"a dataset's {name} cannot be {value!r}; {rule}") from None


def _storage(folder: Path, first: Episode) -> Any:
    if first.observation_space is None or first.action_space is None:
        raise InputError("the episodes of a dataset need their observation_space and action_space")
    fields = spaces.fields(first.observation_space, "observation"), spaces.fields(first.action_space, "action")
    for name, _ in nested.named_leaves({"observation": fields[0], "action": fields[1]}):
        if "/" in name:
            raise InputError(f"Minari cannot store {name}, because its key has a slash")
    storage = require("minari.dataset.minari_storage", extra="minari").MinariStorage
    return storage.new(folder, first.observation_space, first.action_space, jpeg_encoding=False)


def _buffer(episode: Episode, first: Episode) -> Any:
    if episode.t_started or episode.lookback or not len(episode):
        raise InputError(f"a dataset holds episodes from their reset on, with at least one step; not {episode}")
    if (episode.observation_space, episode.action_space) != (first.observation_space, first.action_space):
        raise InputError(f"{episode} has other spaces than the dataset's first episode")
    data, last = episode.to_arrays(), np.arange(len(episode)) == len(episode) - 1
    try:
        checked(data["observations"], first.observation_space, len(episode) + 1, "observation")
        checked(data["actions"], first.action_space, len(episode), "action")
        require_finite(data["rewards"], "reward")
    except (BadValueError, LookupError, ValueError) as error:
        raise InputError(f"{episode} does not fit its spaces, or is not finite: {error}") from None
    infos = _columns(data["infos"])
    if all(info.get(spaces.MASK_KEY) is not None for info in data["infos"][:-1]):
        masks = [spaces.flat_mask(x) for info in data["infos"] if (x := info.get(spaces.MASK_KEY)) is not None]
        infos[spaces.MASK_KEY] = np.array([*masks, np.ones_like(masks[0])][: len(episode) + 1], np.int8)
    return require("minari.data_collector", extra="minari").EpisodeBuffer(
        observations=data["observations"],
        actions=data["actions"],
        rewards=data["rewards"],
        terminations=last & episode.is_terminated,
        truncations=last & (episode.is_truncated or not episode.is_terminated),
        infos=infos,
    )


def _columns(infos: Sequence[dict[Any, Any]]) -> dict[str, Any]:
    """The numbers of one shape that every step's info has, as Minari keeps them. A reset that lacks one has zero."""
    columns: dict[str, Any] = {}
    for key in infos[1]:
        values: list[Any] = [info.get(key) for info in infos]
        if key not in infos[0] and isinstance(values[1], dict | int | float | np.generic | np.ndarray):
            values[0] = {} if isinstance(values[1], dict) else np.zeros_like(values[1])
        if not isinstance(key, str) or "/" in key or key in ("", "."):
            continue
        if all(isinstance(value, dict) for value in values):
            columns[key] = _columns(values)
        elif all(isinstance(value, int | float | np.generic | np.ndarray) for value in values):
            regular = len({np.shape(value) for value in values}) == 1
            if regular and (column := np.array(values)).dtype.kind in "biuf" and column.size:
                columns[key] = column
    return columns
