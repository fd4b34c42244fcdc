"""`Dataset`: a local Minari dataset, read as episodes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, SupportsIndex

import gymnasium
import numpy as np

from swath import nested
from swath.envs.checks import BadValueError, Checker, require_finite
from swath.episodes import spaces
from swath.episodes.batch import EpisodeBatch
from swath.episodes.episode import Episode
from swath.episodes.spaces import MASK_KEY
from swath.errors import DamagedFileError, InputError, require, suggest, whole_number
from swath.nested import Array, Nested

METADATA = "metadata.json"


def datasets_folder() -> Path:
    """Where Minari keeps datasets by id. Ask before any env is made, since one may change the working directory."""
    return Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari" / "datasets")).absolute()


class Dataset:
    """A local Minari dataset, as a sequence of whole episodes that are read from disk on demand. `source` is its id or
    its folder.

    Nothing is downloaded, and no code that the dataset names is run.
    """

    num_steps: int
    observation_space: Any
    action_space: Any

    def __init__(self, source: str | os.PathLike[str]) -> None:
        minari = require("minari", extra="minari")
        storage = require("minari.dataset.minari_storage", extra="minari").MinariStorage
        self.name = os.fspath(source)
        self.path = _find(self.name)
        """The folder that holds the dataset's files."""
        with self._reading(METADATA):
            self.metadata: dict[str, Any] = storage.read_raw_metadata(self.path)
            self._count, self.num_steps = int(self.metadata["total_episodes"]), int(self.metadata["total_steps"])
            is_supported = self.metadata["minari_version"] in minari.supported_dataset_versions
        if not is_supported:
            raise InputError(
                f"the dataset {self.name} is from Minari {self.metadata['minari_version']}, "
                f"which the installed {minari.__version__} does not read"
            )
        if not {"observation_space", "action_space"} <= self.metadata.keys():
            raise InputError(
                f"the dataset {self.name} does not state its spaces, and finding them would run the code that it "
                f"names; add observation_space and action_space to {self.path / METADATA}"
            )
        with self._reading("its data"):
            found = storage.read(self.path)
            self.observation_space, self.action_space = found.observation_space, found.action_space
            # Minari takes images for JPEG unless the metadata says otherwise, but wrote them raw before 0.5.3.
            is_raw = tuple(map(int, self.metadata["minari_version"].split(".")[:3])) < (0, 5, 3)
            is_jpeg = self.metadata.get("jpeg_encoding", not is_raw)
            self._storage = type(found)(self.path, self.observation_space, self.action_space, is_jpeg)
        if self._count:
            self.read(-1, masks=False)  # one that was cut short fails now, and not hours into a run

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {self.num_steps:,} steps in {len(self):,} episodes)"

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Episode:
        return self.read(index)

    def read(self, index: int, masks: bool = True) -> Episode:
        """Its last step says how an episode ended. One that was left unfinished counts as truncated."""
        if not isinstance(index, SupportsIndex):
            raise InputError(f"a dataset takes one episode's number, not {index!r}; loop over it for several")
        index = range(len(self))[index]
        with self._reading(f"episode {index} of {len(self)}"):
            (data,) = self._storage.get_episodes([index])
            steps = len(rewards := np.asarray(data["rewards"], np.float64))
            require_finite(rewards, "reward")
            if not steps or {np.shape(data[name]) for name in ("rewards", "terminations", "truncations")} != {(steps,)}:
                raise BadValueError("it needs one or more rewards, and as many terminations and truncations")
            infos = _infos({k: v for k, v in (data["infos"] or {}).items() if masks or k != MASK_KEY}, steps + 1)
            self._check_masks(data["observations"], [info[MASK_KEY] for info in infos if MASK_KEY in info])
            return Episode.from_arrays(
                id_=f"{self.metadata.get('dataset_id', self.name)}/{index}",
                observations=checked(data["observations"], self.observation_space, steps + 1, "observation"),
                actions=checked(data["actions"], self.action_space, steps, "action"),
                rewards=rewards,
                infos=infos,
                terminated=data["terminations"][-1],
                truncated=data["truncations"][-1] or not data["terminations"][-1],
                observation_space=self.observation_space,
                action_space=self.action_space,
            )

    def batches(self, steps: int = 10_000) -> Iterator[EpisodeBatch]:
        """Iterate over all episodes in order, in batches of whole episodes. Each but the last has at least `steps`
        steps."""
        steps, episodes = whole_number(steps, "steps", 1), iter(self)
        while taken := take_steps(episodes, steps):
            yield EpisodeBatch.from_episodes(taken)

    def require_spaces(self, observation_space: gymnasium.Space[Any], action_space: gymnasium.Space[Any]) -> None:
        """Refuse an env that these episodes cannot be from. The bounds of observations may differ."""
        pairs = {
            "observations": (self.observation_space, observation_space),
            "actions": (self.action_space, action_space),
        }
        for name, (own, other) in pairs.items():
            if _outline(own, name == "actions") != _outline(other, name == "actions"):
                raise InputError(f"the dataset {self.name} has the {name} {own}, but the env has {other}")

    def _check_masks(self, observations: Nested, of_infos: list[Any]) -> None:
        observed = nested.leaves(observations.get(MASK_KEY, ())) if isinstance(observations, dict) else []
        if (observed or of_infos) and (checker := Checker(self.action_space, self.action_space)).mask_sizes:
            checker.read_masks(of_infos)
            for part in observed:
                spaces.legal(np.asarray(part))

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        """Minari and its formats report damage through errors of nearly every kind."""
        try:
            yield
        except ImportError as error:
            raise InputError(f"cannot read the dataset {self.name}: {error}") from None
        except MemoryError:
            raise
        except Exception as error:
            why = str(error).strip("'\"") or type(error).__name__
            raise DamagedFileError(f"the dataset {self.name} is damaged or cut short, in {part}: {why}") from error


def take_steps(episodes: Iterator[Episode], steps: int) -> list[Episode]:
    """The next episodes, until they have `steps` steps or run out."""
    taken: list[Episode] = []
    while steps > 0 and (episode := next(episodes, None)) is not None:
        taken.append(episode)
        steps -= len(episode)
    return taken


def _find(name: str) -> Path:
    root, given = datasets_folder(), Path(name).expanduser()
    for folder in (root / given / "data", given / "data", given):
        if (folder / METADATA).is_file():
            return folder.absolute()
    known = [path.parents[1].relative_to(root).as_posix() for path in root.glob(f"**/data/{METADATA}")]
    hint = suggest(name, [each for each in known if not each.startswith(".")])
    raise InputError(f"{name} is neither a dataset's folder nor an id in {root}, and nothing is downloaded; {hint}")


def checked(values: Nested, space: Any, count: int, name: str) -> Nested:
    """`count` values of a space as arrays. Floats keep the precision that they were stored with."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: checked(values[key], part, count, f"{name}.{key}") for key, part in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(checked(values[i], part, count, f"{name}.{i}") for i, part in enumerate(space))
    column = np.asarray(values)
    if column.shape != (shape := (count, *(space.shape or ()))):
        raise BadValueError(f"{name} has shape {column.shape}, not {shape}")
    if isinstance(space, gymnasium.spaces.Text):
        return column
    if column.dtype.kind == "f":
        require_finite(column, name)
    cast = column if column.dtype.kind == space.dtype.kind == "f" else column.astype(space.dtype, copy=False)
    fits = cast is column or np.array_equal(cast, column)
    if choices := spaces.choices(space):
        counts, starts = np.array(choices).T
        places = cast.reshape(count, -1) - starts
        fits = fits and bool(np.all((places >= 0) & (places < counts)))
    if not fits:
        raise BadValueError(f"{name} has values outside {space}")
    return cast


def _infos(columns: dict[str, Any], count: int) -> list[dict[str, Any]]:
    """One info for each of `count` observations. A column that is one short has nothing from the reset."""
    infos: list[dict[str, Any]] = [{} for _ in range(count)]
    for key, column in columns.items():
        values: Array = _infos(column, count) if isinstance(column, dict) else np.asarray(column)
        if np.ndim(values) and len(values) in (count, count - 1):
            for info, value in zip(infos[count - len(values) :], values, strict=True):
                if not isinstance(value, dict) or value or not column:
                    info[key] = _with_tuples(value) if key == MASK_KEY else value
    return infos


def _with_tuples(mask: Any) -> Any:
    """Minari keeps a tuple as a mapping, with the keys `_index_0` and so on in HDF5, and `0` and so on in Arrow."""
    if not isinstance(mask, dict):
        return mask
    parts = {key.removeprefix("_index_"): _with_tuples(part) for key, part in mask.items()}
    keys = list(map(str, range(len(parts))))
    return tuple(map(parts.get, keys)) if parts.keys() == set(keys) else parts


def _outline(space: gymnasium.Space[Any], with_bounds: bool) -> Nested:
    def leaf(part: Any) -> list[Any]:
        if not isinstance(part, gymnasium.spaces.Box):
            return [type(part), part.shape, spaces.choices(part)]
        bounds = [each.astype(np.float32).tolist() for each in (part.low, part.high) if with_bounds]
        return [part.shape, np.dtype(part.dtype).kind, bounds]

    return nested.map_leaves(leaf, spaces.fields(space, "action" if with_bounds else "observation"))
