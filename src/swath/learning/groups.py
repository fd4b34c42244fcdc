"""From an algorithm's optimizer and groups to what moves each weight."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from swath.errors import InputError, suggest
from swath.learning.rules import CRITIC_RATE, RATE, Adam, AdamW, LibraryRule, Move, WeightGroup, read_rule


def members(groups: Sequence[WeightGroup], names: Sequence[str]) -> list[list[str]]:
    """The names in each group, followed by those in none."""
    found, left = [], list(names)
    for group in groups:
        if not isinstance(group, WeightGroup):
            raise InputError(f"groups is a list of swath.WeightGroup, and has {group!r}")
        prefixes = [group.prefixes] if isinstance(group.prefixes, str) else group.prefixes
        if not (own := [name for name in left if any(fnmatchcase(name, f"{each}*") for each in prefixes)]):
            raise InputError(f"no weight is left for the group {', '.join(prefixes)}; {suggest(prefixes[0], left)}")
        found.append(own)
        left = [name for name in left if name not in own]
    return [*found, left]


def plan_moves(
    groups: Sequence[WeightGroup], names: Sequence[str], optimizer: Any, epsilon: float, critics: tuple[str, ...]
) -> list[Move]:
    """`critics` are the prefixes of the weights that have the critic's rate, if it has one."""
    moves = []
    for group, own in zip([*groups, WeightGroup("")], members(groups, names), strict=True):
        rule = read_rule(optimizer if group.optimizer is None else group.optimizer)
        usual_decay = rule.weight_decay if isinstance(rule, AdamW) else 0.0
        decay = usual_decay if group.weight_decay is None else group.weight_decay
        if isinstance(rule, Adam) and rule.eps is None:
            rule = rule.model_copy(update={"eps": epsilon})
        by_rate: dict[Any, list[str]] = {}
        for name in own:
            usual = CRITIC_RATE if name.startswith(critics) else RATE
            by_rate.setdefault(usual if group.learning_rate is None else group.learning_rate, []).append(name)
        for rate, some in by_rate.items():
            has_own_rate = isinstance(rule, LibraryRule) and rule.has_own_rate
            if has_own_rate and (rate != RATE or decay):
                raise InputError(
                    f"{'weight_decay' if decay else rate} cannot apply, since the optimizer was given a rate of its "
                    "own; pass what makes the optimizer, such as optax.adamw or torch.optim.AdamW, without a rate"
                )
            moves.append(Move(tuple(some), rule, None if has_own_rate else rate, decay, group.every))
    return moves


def framework_for(moves: Sequence[Move], of_network: str | None, otherwise: str) -> str:
    needed = {of_network, *(move.rule.framework for move in moves if isinstance(move.rule, LibraryRule))} - {None}
    if len(needed) > 1:
        raise InputError("the network and the optimizers must be all of JAX or all of PyTorch")
    return next(iter(needed), None) or otherwise
