"""What Gymnasium's checker says of an env."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import check_env, check_step_determinism

from swath.envs import global_generators
from swath.envs.closing import closing_env
from swath.envs.recipes import EnvRecipe

_OF_NO_ACCOUNT = re.compile("symmetric and normalized|is -?infinity|different from the unwrapped|unconventional shape")
"""Advice that Swath makes needless."""


def ask_gymnasium(recipe: EnvRecipe) -> tuple[list[str], bool]:
    """Its remarks, and whether the env repeats a step when it is reset again with the same seed.

    Swath accepts much that the checker does not, such as another dtype or an array that is used again.
    """
    if recipe.vector:
        return [], True
    with global_generators.Separate().in_use(), closing_env(recipe.make(bare=True), recipe.name) as env:
        if not isinstance(env, gymnasium.Env):
            return [], True
        remarks = _said(check_env, env, skip_render_check=True, skip_close_check=True)
        _ = env.unwrapped.np_random  # an env without randomness need not have made it
        differs = any(
            re.search("step (observations|rewards) are not equiv", x) for x in _said(check_step_determinism, env)
        )
    return [each for each in dict.fromkeys(remarks) if not _OF_NO_ACCOUNT.search(each)], not differs


def _said(checker: Callable[..., None], env: Any, **options: Any) -> list[str]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            checker(env, **options)
        except (AssertionError, gymnasium.error.Error) as error:
            warnings.warn(f"WARN: {error}", stacklevel=1)
        except Exception:  # it ignores action masks, and an env may refuse that; random play has found any other fault
            pass
    return [found[1] for each in caught if (found := re.search(r"WARN: ([^\x1b]+)", str(each.message)))]
