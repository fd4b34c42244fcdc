"""Training runs, each in a process and on a core of its own."""

import argparse
import json
import os
import queue
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor


def add_run_options(parser, settings):
    """`--set` changes the `settings`. `--one` is how `Cores.submit_one` asks a script for a single run."""
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, at most one for each core")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=f"laid over {settings}")
    parser.add_argument("--one", type=json.loads, help=argparse.SUPPRESS)


class Cores:
    """A run prints its result as a last line of JSON, which is appended to the file `results`."""

    def __init__(self, jobs, results):
        self._results, self._free = results, queue.SimpleQueue()
        for core in sorted(os.sched_getaffinity(0), reverse=True)[: max(jobs, 1)]:
            self._free.put(core)
        self._pool = ThreadPoolExecutor(self._free.qsize())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._pool.shutdown(cancel_futures=True)

    def submit(self, command, **labels):
        """A future of the result; or of None if the run failed. It has then said why on standard error."""
        return self._pool.submit(self._run, command, labels)

    def submit_one(self, script, row, seed, assignments, python=sys.executable):
        command = [python, script, "--one", json.dumps([row, seed, assignments])]
        return self.submit(command, row=row, seed=seed, set=assignments)

    def _run(self, command, labels):
        core, began = self._free.get(), time.perf_counter()
        try:
            os.sched_setaffinity(0, {core})  # of this thread alone, whose child inherits it
            process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        finally:
            self._free.put(core)
        if process.returncode:
            return None
        result = (
            labels | {"seconds": round(time.perf_counter() - began, 1)} | json.loads(process.stdout.splitlines()[-1])
        )
        self._results.parent.mkdir(exist_ok=True)
        with self._results.open("a") as file:
            file.write(json.dumps(result) + "\n")
        return result
