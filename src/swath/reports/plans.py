"""What a plan of environment parameters means, for a terminal: its lessons, and histograms of its draws."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from swath.envs.setters.routes import Value
from swath.parameters.distributions import is_number
from swath.parameters.draws import lesson_draws
from swath.parameters.plan import Criteria, Curriculum, Plan
from swath.reports.words import counted, digits_for, printable, range_text, value_text

BINS, MAX_BARS, WIDTH = 10, 20, 40


def describe_plan(plan: Plan, count: int, seed: int, block: str = "█") -> str:
    """Each lesson of each parameter, with a histogram of `count` draws wherever it varies."""
    if not plan:
        return "No environment parameters."
    sections = ("\n".join(_curriculum(curriculum, plan.interval, count, seed, block)) for curriculum in plan.curricula)
    return "\n\n".join([_timing(plan), *sections])


def histogram(values: Sequence[Value], block: str = "█") -> list[str]:
    """A bar for each value if there are few or some are text; otherwise one for each of ten equal ranges."""
    counts = Counter(values)
    numbers = [float(value) for value in values if is_number(value)]
    if len(counts) > MAX_BARS and len(numbers) == len(values):
        edges = np.linspace(min(numbers), max(numbers), BINS + 1)
        heights = np.bincount(np.searchsorted(edges[1:-1], numbers, "right"), minlength=BINS).tolist()
        ranges = list(itertools.pairwise(edges.tolist()))
        digits = max(digits_for(*each) for each in ranges)
        bars = [(range_text(*each, digits), height) for each, height in zip(ranges, heights, strict=True)]
    else:
        shown = sorted(counts.most_common(MAX_BARS), key=lambda bar: (isinstance(bar[0], str), bar[0]))
        bars = [(value_text(value, 6), height) for value, height in shown]
        if rest := len(values) - sum(height for _, height in bars):
            bars.append(("(others)", rest))
    width, tallest = max(len(label) for label, _ in bars), max(height for _, height in bars)
    return [f"{label:>{width}}  {block * -(-WIDTH * height // tallest):<{WIDTH}} {height:,}" for label, height in bars]


def _timing(plan: Plan) -> str:
    if not plan.interval:
        return "Each env draws at each reset."
    when = "from each env's next reset" if plan.wait_for_reset else "at once, truncating running episodes"
    return f"One draw serves all envs for {plan.interval:,} steps. A new one applies {when}."


def _curriculum(curriculum: Curriculum, interval: int | None, count: int, seed: int, block: str) -> Iterator[str]:
    indent = "    " * curriculum.has_lessons
    if curriculum.has_lessons:
        yield f"{printable(curriculum.name)}: a curriculum of {counted(len(curriculum.lessons), 'lesson')}"
    for index, lesson in enumerate(curriculum.lessons):
        if curriculum.has_lessons:
            yield printable(f"  {index}. {lesson.name}: {_ending(lesson.criteria)}")
        draws = lesson_draws(Plan((curriculum,), interval), count, seed, (index,))
        for name, spec in zip(curriculum.names, lesson.specs, strict=True):
            yield printable(f"{indent}{name}: {spec}")
            if spec.kind != "constant":
                yield from (f"{indent}  {line}" for line in histogram(draws[name], block))


def _ending(criteria: Criteria | None) -> str:
    if criteria is None:
        return "to the end"
    smoothed = "smoothed " * (criteria.signal_smoothing and criteria.measure != "progress")
    length = f", after at least {counted(criteria.min_lesson_length, 'episode')}" * bool(criteria.min_lesson_length)
    reset = "; then all envs reset" * criteria.require_reset
    return f"until {smoothed}{criteria.measure} is above {criteria.threshold:g}{length}{reset}"
