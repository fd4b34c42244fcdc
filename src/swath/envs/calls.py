"""What passes between Swath and an env beside its resets and steps: arguments, masks and frames."""

import copy
from collections import Counter, OrderedDict, defaultdict, deque
from functools import partial
from typing import Any, TypeVar

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from swath.errors import EnvError, InputError

T = TypeVar("T")


def own_copy(data: T) -> T:
    """Containers and arrays copied at any depth. Other objects, and read-only arrays, are shared."""
    shared, seen, todo = dict[int, Any](), set(), list[Any]([data])
    while todo:
        if id(value := todo.pop()) in seen:
            continue
        seen.add(id(value))
        if (kind := type(value)) in (dict, Counter, OrderedDict, defaultdict):
            todo += [*value, *value.values(), getattr(value, "default_factory", None)]
        elif kind in (list, tuple, set, deque, bytearray) or (isinstance(value, tuple) and hasattr(kind, "_fields")):
            todo += value
        elif kind is partial:
            todo += value.func, value.args, value.keywords
        elif kind is np.ndarray and value.flags.writeable:
            todo += list(value.flat) if value.dtype == object else ()
        else:
            shared[id(value)] = value
    return copy.deepcopy(data, shared)


def mask_method(env: Any) -> Any:
    """The outermost `action_masks()` of an env and its wrappers, which is sb3-contrib's convention; or None."""
    if callable(method := getattr(env, "action_masks", None)):
        return method
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        return mask_method(env.env)
    if isinstance(env, SyncVectorEnv | AsyncVectorEnv) and all(env.call("has_wrapper_attr", "action_masks")):
        return lambda: list(env.call("action_masks"))
    return None


def frame_of(env: Any, name: str) -> Any:
    try:
        return env.render()
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(f"cannot render {name}: {error}") from None
    except Exception as error:
        if "OpenGL" in str(error) or type(error).__module__.startswith(("mujoco", "OpenGL", "glfw")):
            cure = "with no display, set the environment variable MUJOCO_GL to egl, or else to osmesa"
            raise InputError(f"cannot render {name}, because OpenGL did not start; {cure} ({error})") from None
        raise EnvError(f"rendering {name} raised {type(error).__name__}: {error}") from error
