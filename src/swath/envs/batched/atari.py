"""ALE's vector class, set to play the task that its single env plays. Its own defaults are another task."""

import inspect
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import AtariPreprocessing
from gymnasium.wrappers.vector import TransformObservation

from swath.errors import InputError


def is_atari(source: Any) -> bool:
    return isinstance(source, EnvSpec) and str(source.entry_point).startswith("ale_py.")


def make_vector(spec: EnvSpec, count: int, kwargs: dict[str, Any], preprocessing: Mapping[str, Any] | None) -> Any:
    """`preprocessing` has the arguments of `AtariPreprocessing`, whose work the vector class does itself.

    Whoever sets `stack_num` and has no such wrapper asks for the class's own preprocessing, and keeps it.
    """
    kwargs = {"reward_clipping": False} | spec.kwargs | kwargs
    limit, own = kwargs.pop("max_episode_steps", None), {}
    if preprocessing is not None:
        bound = inspect.signature(AtariPreprocessing).bind(None, **preprocessing)
        bound.apply_defaults()
        given = bound.arguments
        if given["terminal_on_life_loss"] or given["scale_obs"]:
            raise InputError("ALE's vector env has no terminal_on_life_loss or scale_obs; leave out vector: true")
        width, height = (size, size) if isinstance(size := given["screen_size"], int) else size
        own = {"grayscale": given["grayscale_obs"], "noop_max": given["noop_max"], "maxpool": given["frame_skip"] > 1}
        kwargs["frameskip"] *= given["frame_skip"]
    elif "stack_num" not in kwargs:
        with closing(gymnasium.make(spec)) as single:
            height, width, _ = single.observation_space.shape or ()
        own = {"grayscale": False, "noop_max": 0, "maxpool": False}
    if limit:
        kwargs["max_num_frames_per_episode"] = min(kwargs["max_num_frames_per_episode"], limit * kwargs["frameskip"])
    if own:
        own |= {"img_height": height, "img_width": width, "stack_num": 1, "use_fire_reset": False}
    env: Any = gymnasium.make_vec(spec, count, "vector_entry_point", **own | kwargs)
    if "stack_num" in kwargs:
        return env
    shape = env.single_observation_space.shape[1:]
    shape += (1,) * bool(preprocessing and preprocessing.get("grayscale_newaxis") and len(shape) == 2)
    frame = gymnasium.spaces.Box(0, 255, shape, env.single_observation_space.dtype)
    return TransformObservation(env, lambda stacks: stacks.reshape(count, *shape), single_observation_space=frame)
