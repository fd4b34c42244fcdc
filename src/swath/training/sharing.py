"""One object that is both a hook and another part of a run, such as a multiplier that a hook steers."""

from collections.abc import Mapping, Sequence
from typing import Any

from swath.config.schema import Config
from swath.connectors.protocol import is_for_learner, name_of, place_of
from swath.errors import InputError
from swath.files import references
from swath.networks.settings import PARTS
from swath.runs import multi_agent
from swath.runs.trainees import Trainee
from swath.sampling.stages import runs_in_workers


def require_no_copies(config: Config, trainees: Mapping[str, Trainee], hooks: Sequence[Any]) -> None:
    """Only a learner connector, or a loss that runs eagerly, is used as the very object that was given."""
    in_workers = list(filter(runs_in_workers, hooks))
    for name, own in multi_agent.trained(config).items():
        losses = [getattr(each, "loss", each) for each in getattr(own.algorithm, "extra_losses", ())]
        copied = [getattr(own.algorithm, "explorer", None), *(getattr(own.network, key, None) for key in PARTS)]
        copied += losses if config.framework == "jax" or config.learners > 1 else []
        for part in own.connectors:
            is_sent = place_of(part) == "learner" and hasattr(trainees[name].trainer, "sink")
            is_remote = config.sampling.backend != "local" and _is_among(part, in_workers)
            copied += [part] if not is_for_learner(part) or is_sent or is_remote else []
        for part in copied:
            if _is_among(part, hooks):
                raise InputError(
                    f"{name_of(getattr(part, '__self__', part))} is both a hook and a part that is copied or compiled, "
                    "so what the hook changes would have no effect; steer a learner connector, or use run.set"
                )


def mark_shared(plain: dict[str, Any], config: Config, hooks: Sequence[Any]) -> None:
    """From a file, such an object would come back as two."""
    policies = ((plain["policies"][name], own.connectors) for name, own in config.policies.items())
    for data, connectors in ((plain, config.connectors), *policies):
        for index, part in enumerate(connectors):
            if _is_among(part, hooks):
                data["connectors"][index] = references.PYTHON_ONLY + name_of(part)


def _is_among(part: Any, hooks: Sequence[Any]) -> bool:
    return any(getattr(part, "__self__", part) is getattr(hook, "__self__", hook) for hook in hooks)
