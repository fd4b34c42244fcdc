"""Swath's speed and memory beside other libraries and the bare envs. It needs Linux.

    python benchmarks/speed.py                              every row
    python benchmarks/speed.py --rows sample64 'ppo*' --rounds 7 --without rllib rejax
    python benchmarks/speed.py --beside ../swath-before     whether a change has cost more than 5%

The peers are installed on first use, into folders named .venv-*. A row's contenders take turns on the same core (two
for rows with two workers), each in a process of its own, once all have compiled and warmed up. A value is the median
over the rounds, and so is a ratio. The results go to runs/speed.json, and a chart of the main rows to runs/speed.png.
The status is 1 if a row fails or misses what it must reach.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

from chart import draw
from peers import HOMES, ROOT, python_for
from selection import add_rows_option, chosen_rows
from workloads import ROWS

CORES = sorted(os.sched_getaffinity(0), reverse=True)


class Failed(Exception):
    pass


class Contender:
    """A process that does one library's jobs. Between rounds it waits on its pipe, and takes no CPU time."""

    def __init__(self, library, cores, checkout=None, env=None):
        if cores > len(CORES):
            raise Failed(f"it needs {cores} cores")
        try:
            python = python_for(library, env)
        except subprocess.CalledProcessError as error:
            raise Failed(f"{library} could not be installed") from error
        self.library, self._home = library, tempfile.TemporaryDirectory()
        source = {"PYTHONPATH": str(Path(checkout, "src"))} if checkout else {}
        os.sched_setaffinity(0, CORES[:cores])  # inherited, and so known before any library sizes its thread pools
        self._process = subprocess.Popen(
            [python, "-m", "contenders", library],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(checkout or ROOT, "benchmarks"),
            env=_offline(Path(self._home.name)) | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"} | source,
        )

    def ask(self, order):
        """An order is a job with its settings, the seconds of a round, or None to end the job."""
        with suppress(BrokenPipeError):
            print(json.dumps(order), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise Failed(f"the process of {self.library} ended with status {self._process.wait()}")
        return json.loads(reply)

    def close(self):
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.wait()
        self._home.cleanup()


def _offline(home):
    """Environment variables under which Ray starts a private cluster that talks only to loopback.

    Even with usage reporting off, a Ray head asks cloud metadata addresses which provider it runs on, unless
    it finds this file. And it binds the machine's outer address unless told that it is no part of a cluster.
    """
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    return {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"} | {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def measure(row, rounds, seconds, idle):
    """Each entry's replies. Processes come from `idle` and go back to it, so that each library is imported once."""
    taken, seen = {}, Counter()
    try:
        for entry in row.entries:
            kind = entry.library, row.cores, entry.starts_ray, entry.checkout, entry.adapted_env
            seen[kind] += 1
            key = *kind, seen[kind]
            taken[key] = (None if row.fresh else idle.pop(key, None)) or Contender(
                entry.library, row.cores, entry.checkout, entry.adapted_env
            )
            taken[key].ask([entry.job, entry.settings])
        contenders = list(taken.values())
        replies = [[each.ask(seconds) for each in contenders] for _ in range(min(rounds, row.most_rounds or rounds))]
        for entry, key in zip(row.entries, list(taken), strict=True):
            taken[key].ask(None)
            if not (row.fresh or entry.starts_ray):
                idle[key] = taken.pop(key)
        return list(zip(*replies, strict=True))
    finally:
        for contender in taken.values():
            contender.close()


def summarize(row, replies):
    results = []
    for entry, own in zip(row.entries, replies, strict=True):
        values = [reply["value"] for reply in own]
        result = {"label": entry.label, "library": entry.library, "settings": entry.settings}
        result |= {"median": median(values), "values": values}
        if results:
            ratio = median(first / value for first, value in zip(results[0]["values"], values, strict=True))
            result |= {"ratio": ratio} | ({"must": entry.must, "reached": ratio >= entry.must} if entry.must else {})
            result |= {"at_most": entry.at_most, "reached": ratio <= entry.at_most} if entry.at_most else {}
        elif row.at_most:
            result |= {"at_most": row.at_most, "reached": result["median"] <= row.at_most}
        result |= {"aim": entry.aim} if entry.aim else {}
        results.append(result | ({"peak_mib": own[-1]["peak_mib"]} if row.memory else {}))
    return results


def describe(result, unit):
    notes = {
        "ratio": "ratio {:.2f}",
        "must": "must reach {:g}",
        "aim": "aim {:g}",
        "at_most": "at most {:,g}",
        "peak_mib": "peak memory {:,.0f} MiB",
    }
    said = ", ".join(note.format(result[key]) for key, note in notes.items() if key in result)
    verdict = {None: "", True: ": reached", False: ": MISSED"}[result.get("reached")]
    value = f"{result['median']:,.{0 if result['median'] >= 100 else 2}f}"
    return f"{result['label']:<22}{value:>11} {unit:<12}{said}{verdict}".rstrip()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_rows_option(parser, ROWS)
    parser.add_argument("--without", nargs="+", choices=HOMES, default=[], help="peers to leave out")
    parser.add_argument("--beside", type=Path, help="another checkout of Swath, to compare with in place of the peers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.7, help="of a turn, which ends with a whole cycle")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "speed.json")
    options = parser.parse_args()
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    options.out.parent.mkdir(parents=True, exist_ok=True)

    idle, results, wanting, began = {}, {}, [], time.perf_counter()
    try:
        for name in chosen_rows(options):
            kept = [entry for entry in ROWS[name].entries if entry.library not in options.without]
            if options.beside:
                bound = {"must": 0.95} if ROWS[name].unit.endswith("/s") else {"at_most": 1.05}
                kept = [kept[0], replace(kept[0], label="before", checkout=str(options.beside.resolve()), **bound)]
            row = replace(ROWS[name], entries=kept)
            try:
                entries = summarize(row, measure(row, options.rounds, options.seconds, idle))
            except Failed as error:
                print(f"{name:<20}FAILED: {error}", flush=True)
                results[name] = {"error": str(error)}
                wanting.append(name)
            else:
                for index, entry in enumerate(entries):
                    print(f"{'' if index else name:<20}{describe(entry, row.unit)}", flush=True)
                results[name] = {"unit": row.unit, "entries": entries}
                wanting += [] if all(entry.get("reached", True) for entry in entries) else [name]
            options.out.write_text(json.dumps(results, indent=1) + "\n")
    finally:
        for contender in idle.values():
            contender.close()
    picture = options.out.with_suffix(".png")
    picture.unlink(missing_ok=True)  # it shows the results that were just replaced
    files = f"{options.out} and {picture}" if draw(results, picture) else options.out
    print(f"\n{time.perf_counter() - began:.0f} s. Missed or failed: {', '.join(wanting) or 'none'}. See {files}")
    return not wanting


if __name__ == "__main__":
    sys.exit(not main())
