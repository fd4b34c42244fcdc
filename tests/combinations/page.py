"""Write docs/combinations.md from the table that the tests run: `cd tests; python -m combinations.page`."""

from pathlib import Path

from combinations.covering import REFUSED
from combinations.features import FEATURES, REFUSALS, TABULAR

PAGE = Path(__file__).parents[2] / "docs" / "combinations.md"
WORDS = {
    "action": {
        "discrete": "Discrete actions",
        "box": "Box actions",
        "multi_discrete": "MultiDiscrete actions",
        "multi_binary": "MultiBinary actions",
        "nested": "Dict or Tuple actions",
    },
    "observation": {
        "box": "Box observations",
        "image": "images",
        "discrete": "Discrete observations",
        "nested": "Dict or Tuple observations",
    },
    "connector": {
        "normalize": "`normalize`",
        "history": "`history`",
        "on_batches": "your connector without lookback",
        "on_episodes": "your connector with lookback",
    },
    "agents": {"one": "a single agent", "parallel": "Parallel games", "turns": "turn-based games"},
    "policies": {"separate": "a policy for each agent", "self_play": "self-play"},
    "memory": {"lstm": "LSTM", "gru": "GRU"},
    "mask": {"observation": "a mask in the observation", "info": "a mask in the info"},
    "parameters": {
        "drawn": "environment parameters",
        "curriculum": "a curriculum",
        "teacher": "a teacher with action noise",
    },
    "envs": {"vector": "`vector: true`"},
    "backend": {"process": "the process backend", "ray": "the Ray backend"},
    "overlap": {"yes": "`overlap: true`"},
    "framework": {"torch": "PyTorch", "torch_threads": "PyTorch with several threads"},
    "learners": {"two": "several `learners`"},
    "replay": {"device": "`replay_on_device`"},
    "resume": {"yes": "resuming"},
}
"""Levels without words, such as no memory, are defaults that nothing refuses."""
TEXT = """\
# What works with what

Any two of these features either work together, or are refused before the first step and before anything is written,
with the reason and exit status 2.

## By algorithm

{matrix}

The last three columns are the [tabular methods](tabular.md): {tabular}.

- `distill` takes what `ppo` does, if its teacher has the same spaces.
- What is said of `sac` holds for `td3` and `crossq` too.
- In a Dict or Tuple, each field must be of a kind that the algorithm takes.
- `bc` reads a [dataset](offline.md) and starts no worker. It plays the env only in evaluation, so that is where games
  and environment parameters apply.
- `apex` on the Ray backend keeps its replay in shards, and refuses `replay_on_device` there.
- Resuming is [exact](runs.md#exact-resume), except with `impala`, `apex` or `overlap: true`,
  where the run says why not.
- A vector env takes parameters and resumes exactly if it has [the methods for that](batched.md#vector-envs).
- A [`JaxEnv`](batched.md) works as separate envs of one agent do, but has its mask in the observation.

## Refused

Any of the first with any of the second. These are all the refused pairs of the features above.

{refusals}

## How this is tested

`scripts/test -m slow tests/combinations` trains tiny runs that between them hold every pair which is not refused. The
envs check each action against its space and mask, and that their parameters arrived. The weights must change and stay
finite, the saved policy must play, and an exact resume must equal an unbroken local run bit for bit. That shows that
the parts fit, and not how well they learn. Most combinations of three or more features are never run. A `JaxEnv` is
run once with each algorithm, and meets each other feature at least once.

This page is written from the table that those tests read, by `tests/combinations/page.py`.
"""


def table(header, rows):
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *(f"| {' | '.join(x)} |" for x in rows)])


def words(*levels):
    names = [
        WORDS[feature][name] if feature != "algorithm" else f"tabular {name}" if name in TABULAR else f"`{name}`"
        for feature, name in levels
    ]
    return (text := ", ".join(names))[0].upper() + text[1:]


def matrix():
    """Levels of a feature that every algorithm treats alike share a row."""
    rows = []
    for feature, names in WORDS.items():
        alike = {}
        for level in ((feature, name) for name in names if name != "one"):
            cells = tuple("–" if {level, ("algorithm", each)} in REFUSED else "✓" for each in FEATURES["algorithm"])
            alike.setdefault(cells, []).append(level)
        rows += [[words(*levels), *cells] for cells, levels in alike.items()]
    return table(["", *(name if name in TABULAR else f"`{name}`" for name in FEATURES["algorithm"])], rows)


def render():
    groups = (f"{level} is {', '.join(f'`{name}`' for name in names)}" for level, names in TABULAR.items())
    refusals = ([words(*each.first), words(*each.second), each.why] for each in REFUSALS)
    return TEXT.format(
        matrix=matrix(), tabular=";\n".join(groups), refusals=table(["First", "Second", "Why"], refusals)
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
