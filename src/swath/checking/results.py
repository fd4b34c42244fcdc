"""`Check`: what a check found, as text and as JSON."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from swath.checking.findings import FEW, LONG, Finding, ranges_seen
from swath.config.plain import as_dict, to_plain
from swath.config.schema import Config, PolicyConfig
from swath.envs.recipes import EnvRecipe
from swath.episodes.batch import EpisodeBatch
from swath.evaluation.infos import figure
from swath.policies.network_policy import NetworkPolicy
from swath.reports.words import aligned, counted, printable, range_text, value_text

WIDTH = 100
_NEEDS = {"memory": ["memory_size"], "prioritized": ["priority_exponent", "importance_exponent"]}


@dataclass(frozen=True)
class PolicyCheck:
    """One policy's random episodes, its settings and its untrained network."""

    batch: EpisodeBatch
    all_batches: list[EpisodeBatch]
    """With those of actions that were held."""
    config: PolicyConfig
    policy: Any

    def to_json(self) -> dict[str, Any]:
        batch, rewards = self.batch, np.concatenate([each.steps().rewards for each in self.all_batches])
        returns, lengths = batch.returns()[batch.chunks.done], batch.chunks.length[batch.chunks.done]
        ranges = {}
        for seen in ranges_seen(self.all_batches):
            if seen.low.size > 2 * FEW:
                ranges[seen.name] = [float(seen.low.min()), float(seen.high.max())]
            else:
                ranges |= {seen.entry(i): [float(seen.low[i]), float(seen.high[i])] for i in range(seen.low.size)}
        means = {"return_mean": returns.mean, "return_std": returns.std, "length_mean": lengths.mean}
        return {
            "observation_space": str(batch.observation_space),
            "action_space": str(batch.action_space),
            "ranges": ranges | {"reward": [float(rewards.min()), float(rewards.max())]},
            "reward_mean": float(batch.steps().rewards.mean()),
            "episodes": len(returns),
            "terminated": int(batch.chunks.terminated.sum()),
            **{name: float(mean()) if len(returns) else None for name, mean in means.items()},
            "weights": sum(np.size(each) for each in self.policy.get_weights().values()),
            **{key: to_plain(self.config)[key] for key in ("algorithm", "connectors")},
            "network": to_plain(self.config.network) if isinstance(self.policy, NetworkPolicy) else None,
        }


@dataclass(frozen=True)
class Check:
    """The result of `check`. Printing it gives the report of `swath check`."""

    config: Config
    findings: list[Finding]
    """The problems that were found, each with a `code` and a `message`. A sound env has none."""
    policies: Mapping[str, PolicyCheck] = field(default_factory=dict)
    """The results for each policy, by name. Each has a `batch` of its random episodes."""
    remarks: list[str] = field(default_factory=list)
    """Minor problems that need not hinder training, such as most warnings of Gymnasium's env checker."""
    steps: int = 0
    steps_per_second: float | None = None

    def to_json(self) -> dict[str, Any]:
        plain = to_plain(self.config)
        return {
            "env": EnvRecipe.of(as_dict(self.config.env)).name,
            "findings": [asdict(each) for each in self.findings],
            "remarks": self.remarks,
            "steps": self.steps,
            "steps_per_second": self.steps_per_second,
            "policies": {name: each.to_json() for name, each in self.policies.items()},
            **{key: plain[key] for key in ("preset", "stop", "sampling")},
        }

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        data = self.to_json()
        if self.steps:
            yield f"{data['env']}: {self.steps:,} random steps, at {figure(data['steps_per_second'], 3)} a second"
        for name, policy in data["policies"].items():
            yield from ["", f"The policy {name}"] if len(data["policies"]) > 1 else []
            yield from _seen(policy)
            yield from ["", "Training would use", *_settings(data, policy), ""]
        if self.remarks:
            yield "Remarks"
            yield from (*(line for each in self.remarks for line in _wrapped("  - ", each)), "")
        for batches in (each.all_batches for each in self.policies.values()):
            steps, ended = sum(each.num_steps for each in batches), sum(int(x.chunks.done.sum()) for x in batches)
            if steps < LONG or ended < 3:
                seen = f"{counted(steps, 'step')} and {counted(ended, 'ending')}"
                yield f"Only {seen} were seen, so a fault may have been missed."
                break
        yield counted(len(self.findings), "finding") if self.findings else "No findings"
        for each in self.findings:
            yield from _wrapped("  - ", f"{each.code}: {each.message}")


def _seen(policy: dict[str, Any]) -> Iterator[str]:
    yield ""
    yield from _wrapped("Observations  ", policy["observation_space"])
    yield from _wrapped("Actions       ", policy["action_space"])
    played = f"no episode ended, and the mean reward was {figure(policy['reward_mean'], 3)}"
    if count := policy["episodes"]:
        played = (
            f"return {figure(policy['return_mean'])} over {counted(count, 'episode')}, "
            f"which deviate by {figure(policy['return_std'], 3)}, mean length {figure(policy['length_mean'])}, "
            f"{policy['terminated']:,} terminated"
        )
    yield from _wrapped("Random play   ", played)
    yield from ("", "Ranges seen")
    yield from aligned([[f"  {name}", range_text(low, high, 4)] for name, (low, high) in policy["ranges"].items()])


def _settings(data: dict[str, Any], policy: dict[str, Any]) -> Iterator[str]:
    sampling = {key: data["sampling"][key] for key in ("backend", "workers", "envs_per_worker", "fragment_length")}
    sections = {key: policy[key] for key in ("algorithm", "network", "connectors")}
    if policy["network"] is None:
        del sections["network"]
    for key, value in (sections | {"sampling": sampling, "stop": data["stop"], "preset": data["preset"]}).items():
        size = f", with {policy['weights']:,} weights" * (key == "network")
        yield from _wrapped(f"  {key:<12}", _in_force(value) + size)


def _in_force(value: Any) -> str:
    """A section of the config in a line, without the settings that are off or idle."""
    if isinstance(value, list):
        return f"[{', '.join(map(_in_force, value))}]"
    if not isinstance(value, dict):
        return value_text(value)
    idle = {key for switch, keys in _NEEDS.items() if value.get(switch) in (False, "none") for key in keys}
    kept = {key: x for key, x in value.items() if x is not False and x not in (None, [], "none") and key not in idle}
    return ", ".join(
        f"{key}: {{{_in_force(x)}}}" if isinstance(x, dict) else f"{key}: {_in_force(x)}" for key, x in kept.items()
    )


def _wrapped(start: str, text: str) -> list[str]:
    """No line ends between a key and its value."""
    joined = " ".join(text.split()).replace(": ", ":\0")
    lines = textwrap.wrap(
        joined, WIDTH, initial_indent=start, subsequent_indent=" " * len(start), break_on_hyphens=False
    )
    return [line.replace("\0", " ") for line in lines]
