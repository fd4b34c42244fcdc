"""A contender's process: it does the jobs that come on standard input, one after another."""

import gc
import importlib
import json
import os
import sys
from contextlib import suppress

from contenders.meter import Finished, Meter

if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print must not reach the driver as a reply
    jobs = importlib.import_module(f"contenders.{sys.argv[1]}_jobs")
    while line := sys.stdin.readline():
        name, settings = json.loads(line)
        meter = Meter(replies)
        with suppress(Finished):
            getattr(jobs, name)(meter, **settings)
        gc.collect()
        meter.send()
