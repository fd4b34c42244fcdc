"""`ActionLog`: enough about running episodes to bring fresh envs to the same point, with no env pickled."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.envs.calls import own_copy
from swath.envs.checks import as_reward
from swath.files.states import can_save
from swath.nested import Array, Nested

MAX_STEPS = 100_000
"""A longer episode is not kept for repeating."""
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")}
_STATELESS = (gymnasium.wrappers.TimeLimit, gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker)


class ActionLog:
    """An env's own `get_state` and `set_state` are used if it has them. Otherwise its episode is repeated from
    the generator's state before the reset, which cannot restore what an env keeps from earlier episodes.
    """

    def __init__(self, envs: Sequence[Any]) -> None:
        self._envs, self._cores = envs, [env.unwrapped for env in envs]
        self._resets: list[tuple[int | None, Any, Any]] = [(None, None, None)] * len(envs)
        self._steps: deque[tuple[Array, Nested, Array]] = deque(maxlen=MAX_STEPS)
        self._latest: Nested = None

    def resetting(self, index: int, seed: int | None, options: Any) -> None:
        self._resets[index] = seed, None if seed is not None else generator_state(self._cores[index]), options

    def stepped(self, envs: Array, actions: Nested, rewards: Array, observations: Nested) -> None:
        self._steps.append((envs, actions, rewards))
        self._latest = observations

    def forget_all_but(self, steps: int) -> None:
        for _ in range(len(self._steps) - steps):
            self._steps.popleft()

    def get_state(self, times: Sequence[int | None]) -> list[dict[str, Any]] | None:
        """For envs so many steps into an episode, or waiting for a reset. None if one cannot be restored."""
        states = [{"t": t, "generator": generator_state(self._cores[index])} for index, t in enumerate(times)]
        repeated = {}
        for index, t in enumerate(times):
            if (layer := _stateful_layer(self._envs[index])) is not None and can_save(own := layer.get_state()):
                states[index]["own"] = own
            elif t is not None:
                repeated[index] = t
        if not all(0 < t <= len(self._steps) for t in repeated.values()):
            return None
        if repeated:
            envs, *columns = nested.concatenate(list(self._steps)[-max(repeated.values()) :])
            by_env, ends = np.argsort(envs, kind="stable"), np.bincount(envs).cumsum()
            for index, t in repeated.items():
                steps = nested.gather(tuple(columns), by_env[ends[index] - t : ends[index]])
                latest = nested.take(self._latest, [int(self._steps[-1][0].searchsorted(index))])
                states[index] |= {"reset": self._resets[index], "steps": steps, "observation": latest}
        return states

    def restore(self, index: int, state: dict[str, Any], read: Any) -> bool:
        """Whether the env has come to the saved point. `read` makes a batch of one from an observation."""
        env = self._envs[index]
        if "own" in state:
            env.reset(seed=0)
            _stateful_layer(env).set_state(state["own"])
            env.set_wrapper_attr("_elapsed_steps", state["t"] or 0, force=False)
        elif "steps" in state:
            seed, before, options = self._resets[index] = state["reset"]
            set_generator(self._cores[index], before)
            env.reset(seed=seed, **({} if options is None else {"options": own_copy(options)}))
            for action, reward in nested.unbatch(state["steps"]):
                own = nested.map_leaves(lambda leaf: leaf.copy(), action)
                observation, repeated, terminated, truncated, _ = env.step(own)
                if as_reward(repeated) != reward or terminated or truncated:
                    return False
            pairs = zip(nested.leaves(read(observation)), nested.leaves(state["observation"]), strict=True)
            return (
                all(np.array_equal(*pair) for pair in pairs)
                and generator_state(self._cores[index]) == state["generator"]
            )
        set_generator(self._cores[index], state["generator"])
        return True

    def continue_from(self, states: Sequence[dict[str, Any]]) -> None:
        """Take the repeated steps into the log, so that the next checkpoint can repeat them again."""
        logs = {index: state["steps"] for index, state in enumerate(states) if "steps" in state}
        if not logs:
            return
        ages = np.concatenate([np.arange(-states[index]["t"], 0) for index in logs])
        envs = np.repeat(list(logs), [states[index]["t"] for index in logs])
        steps = (envs, *nested.concatenate(list(logs.values())))
        for rows in np.split(np.argsort(ages, kind="stable"), np.bincount(ages - ages.min()).cumsum()[:-1]):
            self._steps.append(nested.gather(steps, rows))
        self._latest = nested.concatenate([states[index]["observation"] for index in logs])


def generator_state(core: Any) -> Any:
    # The public property would create an unseeded generator in an env that has none.
    generator = getattr(core, "_np_random", None)
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else None


def set_generator(core: Any, state: Any) -> None:
    if state is not None:
        bits = _BIT_GENERATORS[state["bit_generator"]]()
        bits.state = state
        core.np_random = np.random.Generator(bits)


def _stateful_layer(env: Any) -> Any:
    """The outermost layer that may have state, if it can give and take that state."""
    while isinstance(env, _STATELESS):
        env = env.env
    return env if hasattr(env, "get_state") and hasattr(env, "set_state") else None
