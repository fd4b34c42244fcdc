"""`Meter`: times a job from inside its own loop, and holds it still between rounds."""

import ctypes
import json
import re
import subprocess
import sys
import time
from pathlib import Path

WARM_UP_TICKS = 2
WARM_UP_SECONDS = 0.5


class Finished(Exception):
    """The driver wants no more rounds of this job."""


class Meter:
    def __init__(self, replies):
        self._replies = replies
        self._seconds = None
        """The length of the present round, or None while warming up."""
        self._began = None
        self._ticks = self._count = 0

    def tick(self, count):
        """Note that `count` more things are done. Call it at the same point of each cycle of the job."""
        self._began = self._began or time.perf_counter()
        self._ticks, self._count = self._ticks + 1, self._count + count
        elapsed = time.perf_counter() - self._began
        if self._seconds is None:
            if self._ticks > WARM_UP_TICKS and elapsed > WARM_UP_SECONDS:
                self.report(None)
        elif elapsed >= self._seconds:
            self.report(self._count / elapsed)

    def report(self, value):
        """End a round with its value, and wait for the next. The first report ends the warm-up."""
        self.send(value=value, peak_mib=_kib("/proc/self/status", "VmHWM") / 1024)
        self._seconds = json.loads(sys.stdin.readline() or "null")
        if self._seconds is None:
            raise Finished
        self._began, self._count = time.perf_counter(), 0

    def repeat(self, work):
        """Time `work`, which returns how many things it did."""
        while True:
            self.tick(work())

    def measure(self, take):
        """Report what `take` returns, once for each round."""
        self.report(None)
        while True:
            self.report(take())

    def send(self, **reply):
        print(json.dumps(reply), file=self._replies, flush=True)


def private_mib(pid):
    """The memory that a process shares with no other."""
    return _kib(f"/proc/{pid}/smaps_rollup", "Private_Clean|Private_Dirty") / 1024


def allocated_mib():
    """What this process has allocated and holds, without the files that it has mapped."""
    ctypes.CDLL(None).malloc_trim(0)  # or what a compiler has freed counts too, and that varies by tens of MiB
    return _kib("/proc/self/status", "RssAnon") / 1024


def seconds_of_python(*arguments):
    """From the start of a new interpreter to its end."""
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def _kib(file, fields):
    return sum(map(int, re.findall(rf"^(?:{fields}):\s+(\d+)", Path(file).read_text(), re.MULTILINE)))
