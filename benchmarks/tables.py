"""The Markdown tables of docs/benchmarks.md, from the results that speed.py, learning.py and untuned.py saved.

    python benchmarks/tables.py
    python benchmarks/tables.py --speed runs/speed.json runs/again.json    a later file's rows replace an earlier one's

A learning row shows the latest run of each of its usual seeds, and no run that changed the preset with --set.
A row that is missing or has failed is shown as such.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import median

import learning
import untuned
import workloads
from rounding import three_figures

MISSED = ", **missed**"


def speed_table(results):
    """The ratio is to the entry that has a target, or else to the first peer."""
    yield "Row", "Work", "Swath, per second", "Beside", "Ratio", "Target", "Aim", "Other ratios"
    for name, row in workloads.ROWS.items():
        if not row.unit.endswith("/s"):
            continue
        ours, *others = results.get(name, {}).get("entries", [None])
        if not others:
            yield f"`{name}`", row.work, three_figures(ours["median"]) if ours else _absence(results, name)
            continue
        main = next((entry for entry in others if "must" in entry), others[0])
        yield (
            f"`{name}`",
            row.work,
            three_figures(ours["median"]),
            main["label"],
            _ratio(main),
            _target(main, f"{main['must']:g}") if "must" in main else "",
            "; ".join(_aim(entry, named=entry is not main) for entry in others if "aim" in entry),
            "; ".join(f"{entry['label']}: {_ratio(entry)}" for entry in others if entry is not main),
        )


def size_table(results):
    """Memory and start-up times, where less is better."""
    yield "Row", "Measure", "Swath", "Beside", "At most"
    for name, row in workloads.ROWS.items():
        if row.unit.endswith("/s") and not row.memory:
            continue
        work, key, unit = (
            (f"Peak memory: {row.work}", "peak_mib", "MiB") if row.memory else (row.work, "median", row.unit)
        )
        if not (entries := results.get(name, {}).get("entries")):
            yield f"`{name}`", work, _absence(results, name)
            continue
        ours, *others = entries
        limits = [_target(ours, f"{ours['at_most']:,g} {unit}")] if "at_most" in ours else []
        limits += [_target(each, f"{each['at_most']:g} times that") for each in others if "at_most" in each]
        yield (
            f"`{name}`",
            work,
            f"{_size(ours[key])} {unit}",
            "; ".join(f"{entry['label']}: {_size(entry[key])}" for entry in others),
            "; ".join(limits),
        )


def learning_table(runs):
    yield "Row", "Steps", "Seeds, from 0", "Median", "Target", "CPU seconds a run"
    latest = {(run["row"], run["seed"]): run for run in runs if not run["set"]}
    for name, row in learning.ROWS.items():
        seeds = [latest.get((name, seed)) for seed in range(row.seeds)]
        start = f"`{name}`", f"{row.steps:,}", ", ".join(_score(run["score"]) if run else "not run" for run in seeds)
        target = ("under " if row.under else "") + _score(row.target)
        if None in seeds:  # a median of the rest would hide a failed run
            yield *start, "not run", target
            continue
        score, seconds = (median(run[key] for run in seeds) for key in ("score", "cpu_seconds"))
        yield *start, _score(score), target + ("" if row.reached(score) else MISSED), f"{seconds:.0f}"


def untuned_table(runs):
    """Shares in the order of their seeds. Of more than five, the least and how many fell short stand for the rest."""
    yield "Row", "Steps", "Scale", "Shares, from seed 0", "Median", "Score", "CPU seconds", "SB3's shares"
    latest = {(run["library"], run["row"], run["seed"]): run for run in runs if not run["set"]}
    for name, task in untuned.TASKS.items():
        ours, theirs = ([run for key, run in sorted(latest.items()) if key[:2] == (x, name)] for x in ("swath", "sb3"))
        start = f"`{name}`", f"{task.steps:,}", " to ".join(map(_score, untuned.scale_of(task)))
        if not ours:
            yield *start, "not run"
            continue
        shares, peers = ([untuned.share_of(name, run["score"]) for run in each] for each in (ours, theirs))
        listed = ", ".join(map(_share, shares[:5]))
        if len(shares) > 5:
            short = sum(each < untuned.GOOD for each in shares)
            listed += f"; worst of {len(shares)}: {_share(min(shares))}; under {untuned.GOOD}: {short}"
        score, seconds = (median(run[key] for run in ours) for key in ("score", "cpu_seconds"))
        middle = _share(median(shares)) + ("" if median(shares) >= untuned.GOOD else MISSED)
        target = "" if task.target is None else f" (target {_score(task.target)}{MISSED * (score < task.target)})"
        yield (
            *start,
            listed,
            middle,
            _score(score) + target,
            f"{seconds:.0f}",
            ", ".join(map(_share, peers)) or "not run",
        )


def markdown(table):
    header, *rows = table
    lines = [f"| {' | '.join([*row, *[''] * (len(header) - len(row))])} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _absence(results, name):
    return "failed" if name in results else "not run"


def _target(entry, text):
    return text if entry["reached"] else text + MISSED


def _aim(entry, named):
    aim = f"{entry['aim']:g} × {entry['label']}" if named else f"{entry['aim']:g}"
    return f"{aim}, reached" if entry["ratio"] >= entry["aim"] else aim


def _ratio(entry):
    return f"{entry['ratio']:.2f}" if entry["ratio"] < 1 else three_figures(entry["ratio"])


def _size(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}" if value < 1 else f"{value:.1f}"


def _share(value):
    return f"{round(value, 2) + 0:.2f}".replace("-", "−")


def _score(value):
    decimals = next((decimals for least, decimals in [(1000, 0), (10, 1), (1, 2)] if abs(value) >= least), 3)
    return f"{round(value, decimals):,g}".replace("-", "−")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--speed", nargs="+", type=Path, default=[learning.RESULTS.with_name("speed.json")])
    parser.add_argument("--learning", type=Path, default=learning.RESULTS)
    parser.add_argument("--untuned", type=Path, default=untuned.RESULTS)
    options = parser.parse_args()

    tables, missing = [], [file for file in (*options.speed, options.learning, options.untuned) if not file.is_file()]
    if not set(missing) & set(options.speed):
        results = {name: row for file in options.speed for name, row in json.loads(file.read_text()).items()}
        tables += [speed_table(results), size_table(results)]
    for table, file in ((untuned_table, options.untuned), (learning_table, options.learning)):
        if file not in missing:
            tables.append(table(map(json.loads, file.read_text().splitlines())))
    print("\n\n".join(map(markdown, tables)))
    for file in missing:
        print(f"There is no {file}, so its tables are left out.", file=sys.stderr)
    return bool(tables)


if __name__ == "__main__":
    sys.exit(not main())
