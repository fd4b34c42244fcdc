"""A private cluster ends with the script that started it, however that ends."""

import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from sampling.probes import eventually, is_running

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]

DRIVER = """
import sys, swath

sampler = swath.Sampler(swath.WorkerFactory("CartPole-v1"), swath.RandomPolicy(), "ray")
print(sampler.sample().num_steps, flush=True)
sys.stdin.readline()
1 / 0
"""


@pytest.mark.parametrize("number", [None, signal.SIGINT, signal.SIGKILL], ids=["error", "ctrl-c", "kill"])
def test_no_process_outlives_the_driver(number):
    started, pipe, killed = [], subprocess.PIPE, number == signal.SIGKILL
    with subprocess.Popen([sys.executable, "-c", DRIVER], stdin=pipe, stdout=pipe) as driver:
        try:
            assert driver.stdout.readline() == b"128\n"
            started = psutil.Process(driver.pid).children(recursive=True)
            (folder,) = [Path(each.environ()["HOME"]) for each in started if each.name() == "gcs_server"]
            # Ray's two agents wait for a minute after their node has died, and then end by themselves.
            ending = [each for each in started if not (killed and each.cmdline()[0].endswith("Agent"))]
            assert {"gcs_server", "raylet", "ray::RayHost"} <= {each.name() for each in ending}
            driver.send_signal(number) if number else driver.stdin.close()
            assert driver.wait(120) != 0
            assert eventually(lambda: not any(is_running(each.pid) for each in ending), 60)
        finally:
            driver.kill()
            for each in started:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
    assert folder.name.startswith("swath")
    if killed:
        shutil.rmtree(folder, ignore_errors=True)
    else:
        assert not folder.exists()
