import atexit
import os
import shutil
import signal
import site
import tempfile
import threading
from pathlib import Path

# Tests run side by side, on tiny arrays, where a second thread per library only gets in the way.
for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# A shell starts a background job with SIGINT ignored, and the processes that tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN and threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.pop("MINARI_DATASETS_PATH", None)
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

# Trackers stay on this machine.
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")

collect_ignore = ["adapters"]  # whose packages are in another environment; see .ci/run


def keep_ray_on_loopback():
    """However a test or its children start Ray, it joins no real cluster and contacts no outside address.

    A head asks the clouds' metadata addresses where it runs unless its home has an autoscaler's file,
    so the tests get a home of their own. What is installed or cached in the real one stays in reach.
    """
    for name, folder in {"PYENV_ROOT": ".pyenv", "XDG_CACHE_HOME": ".cache", "XDG_CONFIG_HOME": ".config"}.items():
        os.environ.setdefault(name, str(Path.home() / folder))
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    home = tempfile.mkdtemp(prefix="home")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(
        HOME=home,
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )


keep_ray_on_loopback()

from hypothesis import settings  # noqa: E402

settings.register_profile("swath", derandomize=True, deadline=None, database=None)
settings.load_profile("swath")
