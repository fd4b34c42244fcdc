"""Algorithms by name."""

from typing import Any

from swath.errors import InputError
from swath.files import references
from swath.files.imports import import_object
from swath.learning.algorithm import Algorithm

BUILT_IN = {
    "ppo": "swath:PPO",
    "impala": "swath:IMPALA",
    "dqn": "swath:DQN",
    "apex": "swath:ApeX",
    "pqn": "swath:PQN",
    "sac": "swath:SAC",
    "td3": "swath:TD3",
    "crossq": "swath:CrossQ",
    "mbpo": "swath:MBPO",
    "pets": "swath:PETS",
    "iql": "swath:IQL",
    "bc": "swath:BC",
    "distill": "swath:Distill",
    "q_learning": "swath:QLearning",
    "sarsa": "swath:Sarsa",
    "expected_sarsa": "swath:ExpectedSarsa",
    "td_prediction": "swath:TDPrediction",
    "monte_carlo": "swath:MonteCarlo",
    "dyna_q": "swath:DynaQ",
    "dyna_q_plus": "swath:DynaQPlus",
    "prioritized_sweeping": "swath:PrioritizedSweeping",
}


def find_algorithm(name: Any) -> type[Algorithm]:
    """From a built-in name, `module:Class`, or the class itself."""
    found = references.resolve(name, "algorithm", BUILT_IN) if isinstance(name, str) else name
    found = import_object(found) if isinstance(found, str) else found
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise InputError(f"an algorithm is a name or a subclass of swath.Algorithm, not {name!r}")
    return found


def name_of(algorithm: type[Algorithm]) -> str:
    reference: str = references.describe(algorithm)
    return {path: name for name, path in BUILT_IN.items()}.get(reference, reference)


def built_in_parent(algorithm: type[Algorithm]) -> str:
    """The name of the built-in algorithm that this is, or is a subclass of; or else its own."""
    names = (name_of(each) for each in algorithm.__mro__ if issubclass(each, Algorithm))
    return next((name for name in names if name in BUILT_IN), name_of(algorithm))
