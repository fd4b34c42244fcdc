"""`Copies`: a `JaxEnv` as functions of a batch, with the shapes of its results checked as they are traced."""

import pickle
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from swath import nested
from swath.envs.checks import BadValueError, store
from swath.envs.functional.protocol import JaxEnv, JaxGame
from swath.envs.setters.built_in import RESET_SEED
from swath.episodes import spaces
from swath.errors import EnvError, EnvOutputError, InputError, SwathError, whole_number
from swath.frameworks.maths import where_rows
from swath.nested import Array, Nested

States = list[Array]
"""The leaves of the copies' states, with random keys as their numbers."""
Values = dict[str, Array]
"""Each copy's value of the parameters that vary."""
_STEP_RETURNS = "step must return (state, observation, reward, terminated), and may add an info dict"


class Seen(NamedTuple):
    observations: Nested
    movers: Array
    """None unless it is a game."""


class Outcome(NamedTuple):
    seen: Seen
    rewards: Array
    terminated: Array
    infos: dict[str, Array]


class Copies:
    """An episode's id is its random key, so the ids, the times and the states are all that there is to save."""

    def __init__(self, env: JaxEnv, name: str) -> None:
        self.env, self.name = env, name
        for each in ("observation_space", "action_space"):
            if not isinstance(space := getattr(env, each, None), gymnasium.Space):
                raise InputError(f"the {each} of {name} must be one of Gymnasium's spaces, not {space!r}")
        if not isinstance(env.parameters, Mapping):
            raise InputError(f"the parameters of {name} must be a dict of default values, not {env.parameters!r}")
        limit = env.max_episode_length
        self.time_limit = None if limit is None else whole_number(limit, f"the max_episode_length of {name}", 1)
        self._fields = spaces.fields(env.observation_space, "observation")
        self._action_fields = spaces.fields(env.action_space, "action")
        self._axes = (env.players,) if isinstance(env, JaxGame) else ()
        self._layouts: dict[str, Any] = {}
        # Each is traced once, however many programs it is part of.
        self._reset, self._step = jax.jit(self._checked_reset), jax.jit(self._checked_step)
        self.reset_some, self.step_some = jax.jit(self.reset), jax.jit(self._step_some)

    def blank(self, count: int, values: Values) -> States:
        """The states of copies that have yet to be reset."""
        shapes = jax.eval_shape(_leaves, self._layout(values))
        return [np.zeros((count, *each.shape), each.dtype) for each in shapes]

    def fitted(self, states: States, values: Values) -> States:
        """In the dtypes that go with these values. A parameter that was whole may have been given a fraction."""
        likes = jax.eval_shape(_leaves, self._layout(values))
        return [leaf.astype(like.dtype) for leaf, like in zip(states, likes, strict=True)]

    def state_of(self, states: States, index: int, values: Values) -> Any:
        return _tree([leaf[index] for leaf in states], self._layout(values))

    def reset(self, states: States, ids: Array, values: Values, which: Array) -> tuple[States, Seen]:
        """Start the episodes with these `ids`, as pairs of 32 bits, in the copies where `which` is true."""
        layout = self._layout(values)

        def one(id_: Array, own: Values) -> tuple[States, Seen]:
            state, seen = self._reset(_key(self._seeded(id_, own)), own)
            return _leaves(_cast(state, layout)), seen

        fresh, seen = jax.vmap(one)(ids, values)
        return where(which, fresh, states), seen

    def step(self, states: States, ids: Array, t: Array, actions: Nested, values: Values) -> tuple[States, Outcome]:
        """`t` is how many steps each episode has had."""
        layout = self._layout(values)

        def one(leaves: States, id_: Array, t: Array, action: Nested, own: Values) -> tuple[States, Outcome]:
            # Counted down from the top, since `fold_in(key, 0)` is what a reset gets from `split(key)[0]`.
            key = jax.random.fold_in(_key(id_), ~t.astype(jnp.uint32))
            state, outcome = self._step(key, _tree(leaves, layout), action, own)
            return _leaves(_cast(state, layout)), outcome

        actions = nested.map_leaves(lambda space, x: x.astype(narrow(space.dtype)), self._action_fields, actions)
        return jax.vmap(one)(states, ids, t, actions, values)

    def _seeded(self, id_: Array, values: Values) -> Array:
        if RESET_SEED not in values or RESET_SEED in self.env.parameters:
            return id_
        return jnp.stack([jnp.uint32(0), values[RESET_SEED].astype(jnp.uint32)])

    def _step_some(self, which: Array, states: States, *arguments: Any) -> tuple[States, Outcome]:
        stepped, outcome = self.step(states, *arguments)
        return where(which, stepped, states), outcome

    def _layout(self, values: Values) -> Any:
        """The shapes of a state, in dtypes that hold what both functions give: a reset may write 0 for 0.0."""
        own = {name: jax.ShapeDtypeStruct((), narrow(x.dtype)) for name, x in sorted(values.items())}
        if (known := self._layouts.get(str(own))) is not None:
            return known
        action = nested.map_leaves(lambda x: jax.ShapeDtypeStruct(x.shape, narrow(x.dtype)), self._action_fields)
        key = jax.eval_shape(_key, np.zeros(2, np.uint32))
        with self._blamed("reset", values):
            first = jax.eval_shape(self._reset, key, own)[0]
        with self._blamed("step 1 of its episode", values):
            layout, wider = None, _widest(first, first)
            while wider != layout:
                layout, wider = wider, _widest(wider, jax.eval_shape(self._step, key, wider, action, own)[0])
        return self._layouts.setdefault(str(own), layout)

    def _checked_reset(self, key: Array, values: Values) -> tuple[Any, Seen]:
        result = self._call(self.env.reset, key, values=values)
        if not isinstance(result, tuple) or len(result) != 2:
            raise BadValueError("reset must return (state, observation)")
        return result[0], self._seen(*result)

    def _checked_step(self, key: Array, state: Any, action: Nested, values: Values) -> tuple[Any, Outcome]:
        result = self._call(self.env.step, key, state, action, values=values)
        if not isinstance(result, tuple) or len(result) not in (4, 5):
            raise BadValueError(_STEP_RETURNS)
        (state, observation, reward, terminated), info = result[:4], result[4] if len(result) == 5 else {}
        if not isinstance(info, Mapping):
            raise BadValueError(f"{_STEP_RETURNS}; a time limit is its max_episode_length")
        if spaces.MASK_KEY in info:
            raise BadValueError(f"the {spaces.MASK_KEY} of a JaxEnv belongs in a Dict observation, not in the info")
        infos = {name: jnp.asarray(x) for name, x in nested.named_leaves(dict(info))}
        reward, terminated = _shaped(reward, self._axes, "reward"), _shaped(terminated, (), "terminated")
        if jnp.issubdtype(terminated.dtype, jnp.floating):
            raise BadValueError(f"terminated is a float, and must be a boolean, such as done > 0; {_STEP_RETURNS}")
        return state, Outcome(self._seen(state, observation), reward.astype(float), terminated != 0, infos)

    def _call(self, method: Callable[..., Any], *arguments: Any, values: Values) -> Any:
        """It runs only once, to be traced, so whatever it does beside computing would be lost."""
        # `~True` is -2 in Python, so a boolean that is not varied would mean something else.
        defaults = {name: np.bool_(x) if type(x) is bool else x for name, x in self.env.parameters.items()}
        before = _side_state(self.env)
        result = method(*arguments, defaults | {name: x for name, x in values.items() if name in defaults})
        for name, now in _side_state(self.env).items():
            if before.get(name, now) != now:
                raise BadValueError(
                    f"it changes {name}, which would happen only once, since a JaxEnv is compiled; keep what "
                    "changes in the state, and draw from the key with jax.random"
                )
        return result

    def _seen(self, state: Any, observation: Nested) -> Seen:
        blank = jax.tree.map(lambda x: np.zeros(jnp.shape(x), jnp.result_type(x)), observation)
        store(spaces.zeros(self._fields, *self._axes), ..., blank)
        arrays = nested.map_leaves(lambda _, x: jnp.asarray(x), self._fields, observation)
        return Seen(arrays, self.env.mover(state) if isinstance(self.env, JaxGame) else None)

    @contextmanager
    def _blamed(self, moment: str, values: Values) -> Iterator[None]:
        """What tracing finds is wrong with every copy, and so with the first."""
        place = f"{self.name} (env 0) at {moment}"
        try:
            yield
        except SwathError:
            raise
        except BadValueError as error:
            raise EnvOutputError(f"{place}: {error}") from None
        except Exception as error:
            is_traced = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
            cure = "; a JaxEnv is compiled, so use jax.numpy, and jnp.where in place of if" * is_traced
            cure += f"; the parameters that vary are arrays: {', '.join(values)}" * bool(values)
            words = str(error).partition("\n")[0].rstrip(".")
            raise EnvError(f"{place} raised {type(error).__name__}: {words}{cure}") from error


def narrow(dtype: Any) -> Any:
    """The dtype as JAX holds it, which unless told otherwise has at most 32 bits."""
    return jax.dtypes.canonicalize_dtype(dtype)


def as_pairs(ids: Array) -> Array:
    """Episode ids as `(B, 2)`: their upper and lower 32 bits."""
    return ids.astype(">u8").view(">u4").astype(np.uint32).reshape(-1, 2)


def where(which: Array, new: Nested, old: Nested) -> Nested:
    """`where_rows` for any of JAX's trees, such as an env's state."""
    return jax.tree.map(partial(where_rows, which), new, old)


def _side_state(env: JaxEnv) -> dict[str, Any]:
    """What a Gymnasium env would change."""
    state: dict[str, Any] = {"np.random": pickle.dumps(np.random.get_state()), "random": random.getstate()}  # noqa: NPY002
    for name, x in vars(env).items():
        if isinstance(x, int | float | jax.Array | np.random.Generator):
            state[f"self.{name}"] = str(x.bit_generator.state) if isinstance(x, np.random.Generator) else repr(x)
    return state


def _key(id_: Array) -> Array:
    return jax.random.wrap_key_data(id_, impl="threefry2x32")


def _is_key(leaf: Any) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def _leaves(state: Any) -> States:
    return [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in jax.tree.leaves(state)]


def _tree(leaves: States, layout: Any) -> Any:
    likes, structure = jax.tree.flatten(layout)
    pairs = zip(leaves, likes, strict=True)
    return jax.tree.unflatten(structure, [_key(x) if _is_key(like) else x.astype(like.dtype) for x, like in pairs])


def _cast(state: Any, layout: Any) -> Any:
    return jax.tree.map(lambda leaf, like: leaf if _is_key(like) else leaf.astype(like.dtype), state, layout)


def _widest(first: Any, later: Any) -> Any:
    structures: list[Any] = [jax.tree.structure(first), jax.tree.structure(later)]
    if (before := structures[0]) != (after := structures[1]):
        raise BadValueError(f"the state is {after}, but after reset it is {before}")

    def common(path: Any, a: Any, b: Any) -> Any:
        if a.shape != b.shape:
            raise BadValueError(f"state{jax.tree_util.keystr(path)} has shape {b.shape}, but after reset {a.shape}")
        return jax.ShapeDtypeStruct(a.shape, a.dtype if _is_key(a) else narrow(jnp.promote_types(a.dtype, b.dtype)))

    return jax.tree_util.tree_map_with_path(common, first, later)


def _shaped(value: Any, shape: tuple[int, ...], name: str) -> Array:
    if value is None or (array := jnp.asarray(value)).size != np.prod(shape):
        found = "is None" if value is None else f"has shape {array.shape}"
        raise BadValueError(f"{name} {found}, and must be one number{' for each player' * bool(shape)}")
    return array.reshape(shape)
