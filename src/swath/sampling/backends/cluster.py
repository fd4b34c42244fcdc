"""This process's one connection to Ray, which workers, replay shards and learners share."""

import atexit
import importlib
import logging
import os
import shutil
import signal
import site
import sys
import sysconfig
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swath.errors import InputError, WorkerError, require
from swath.sampling.backends.channel import LARGE

SILENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # where a head reports that reporting is off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes a node's address loopback
}
_OWN_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
"""The resources for which Ray has an option of their own."""


@dataclass
class _Session:
    address: str | None
    private: bool = False
    users: int = 0
    undo: ExitStack = field(default_factory=ExitStack)


_session: _Session | None = None
_lock = threading.RLock()


class Connection:
    """One user's hold on Ray. When the last is closed, whatever Swath started is stopped, and nothing else."""

    def __init__(self, session: _Session, runtime_env: Mapping[str, Any]) -> None:
        self.private = session.private
        """Whether Swath started the cluster, on this machine."""
        self._session: _Session | None = session
        here = {"HOME": str(Path.home()), "PYTHONPATH": os.pathsep.join(map(str, sys.path))} if self.private else {}
        self.runtime_env: dict[str, Any] = {"env_vars": here | runtime_env.get("env_vars", {})}
        """To pass to each actor, which inherits the rest from the job."""
        session.users += 1

    @property
    def ray(self) -> Any:
        """The module. Most of its functions would start a new cluster, unasked, if this one had been shut down."""
        if self._session is None or not (ray := sys.modules["ray"]).is_initialized():
            raise WorkerError("Ray has been shut down")
        return ray

    def close(self) -> None:
        """Closing again does nothing."""
        with _lock:
            session, self._session = self._session, None
            if session is not None:
                session.users -= 1
                if not session.users:
                    session.undo.close()


def connect(address: str | None = None, runtime_env: Mapping[str, Any] | None = None) -> Connection:
    """Use Ray as it is if it is initialised, or join `address` or `RAY_ADDRESS`, or start a private cluster."""
    global _session
    ray, runtime_env = require("ray", "ray"), dict(runtime_env or {})
    address = address or os.environ.get("RAY_ADDRESS") or None
    with _lock:
        if not ray.is_initialized():
            if _session is not None:  # the user may have shut Ray down under it
                _session.undo.close()
            _session = _open(ray, address, runtime_env)
        elif _session is None or not _session.users:
            if late := runtime_env.keys() - {"env_vars"}:
                raise InputError(f"Ray is already initialised, so give {', '.join(sorted(late))} to your ray.init")
            _session = _Session(address)
        elif address not in (None, _session.address) and _session.private:
            raise InputError(f"cannot join {address} while this process has a private Ray cluster open")
        return Connection(_session, runtime_env)


def resource_options(resources: Mapping[str, float]) -> dict[str, Any]:
    """The options of a task or an actor that needs these resources and no others."""
    own = {_OWN_OPTIONS[name]: amount for name, amount in resources.items() if name in _OWN_OPTIONS}
    return {"num_cpus": 0} | own | {"resources": {name: x for name, x in resources.items() if name not in _OWN_OPTIONS}}


def _open(ray: Any, address: str | None, runtime_env: dict[str, Any]) -> _Session:
    session = _Session(address, private=address in (None, "local"))
    options: dict[str, Any] = {"address": address, "logging_level": logging.ERROR}
    with ExitStack() as undo, ExitStack() as starting:
        starting.enter_context(_keeping_sigterm())
        starting.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called")  # JAX's; Ray forks only to exec at once
        if session.private:
            # The head looks in its home some time after it has started, so the folder lasts as long as it does.
            folder = Path(tempfile.mkdtemp(prefix="swath", dir="/tmp" if os.name == "posix" else None))
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            starting.enter_context(on_loopback(folder))
            constants = vars(ray._private.ray_constants)
            undo.callback(constants.update, AUTOSCALER_EVENTS=constants.get("AUTOSCALER_EVENTS"))
            constants["AUTOSCALER_EVENTS"] = 0  # advice to add nodes, on standard output
            # With no CPUs, Ray starts no idle processes ahead of time. Swath's actors here ask for none.
            options |= {"address": "local", "include_dashboard": False, "num_cpus": 0, "_temp_dir": str(folder)}
        elif "py_modules" not in runtime_env:
            runtime_env["py_modules"] = local_modules()
        undo.callback(_shut_down, ray)
        try:
            ray.init(runtime_env=runtime_env, **options)
        except (ConnectionError, TypeError, ValueError, ray.exceptions.RayError) as error:
            action = "start Ray" if session.private else f"join the Ray cluster at {address}"
            raise InputError(f"cannot {action}: {error}") from error
        except Exception as error:  # a node that is too slow to start raises a plain one
            raise WorkerError(f"Ray did not start: {error}") from error
        session.undo = undo.pop_all()
    session.undo.callback(atexit.unregister, atexit.register(session.undo.close))
    return session


def _shut_down(ray: Any) -> None:
    try:
        ray.shutdown(wait_for_processes=True)
    except TypeError:  # an older Ray, which cannot wait
        ray.shutdown()


@contextmanager
def on_loopback(home: Path) -> Iterator[None]:
    """Ray nodes started within this listen on loopback alone, and contact no other address.

    Even with reporting off, a head asks the clouds' metadata addresses where it runs, unless its home has
    an autoscaler's file. So it gets `home` as its home, which must last until it stops.
    """
    constants = require("ray._private.ray_constants", "ray")
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    variables = SILENT | dict.fromkeys(("HOME", "USERPROFILE"), str(home)) | _token()
    variables["PYTHONUSERBASE"] = site.getuserbase()  # or packages installed with --user would be lost
    variables["RAY_worker_niceness"] = "0"  # by default anything else on the machine would starve the workers
    variables["RAY_max_direct_call_object_size"] = str(LARGE)  # below this the object store costs more than a copy
    before, clustered = {name: os.environ.get(name) for name in variables}, constants.ENABLE_RAY_CLUSTER
    os.environ.update(variables)
    vars(constants)["ENABLE_RAY_CLUSTER"] = False  # Ray read its variable when it was imported
    try:
        yield
    finally:
        vars(constants)["ENABLE_RAY_CLUSTER"] = clustered
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _token() -> dict[str, str]:
    """Keep Ray's token in the real home, where `ray.init` would put it, and tell nodes where that is."""
    with suppress(ImportError):  # an older Ray has no tokens
        setup = importlib.import_module("ray._private.authentication.authentication_token_setup")
        setup.ensure_token_if_auth_enabled()
    path = os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token"
    return {"RAY_AUTH_TOKEN_PATH": str(path)} if Path(path).exists() else {}


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray's handler exits at once, where a run would save its work first."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def local_modules() -> list[str]:
    """The files and folders of loaded top-level modules that are not installed, and so are on no other node."""
    homes = [*site.getsitepackages(), site.getusersitepackages(), *map(sysconfig.get_path, ("stdlib", "platstdlib"))]
    paths = set()
    for name, module in list(sys.modules.items()):
        found = getattr(module, "__dict__", {})
        for place in found.get("__path__") or [found.get("__file__")] if "." not in name else ():
            path = Path(place or ".").absolute()
            installed = "site-packages" in path.parts or any(map(path.is_relative_to, homes))
            if path.stem == name != "__main__" and not installed and (path.is_dir() or path.suffix == ".py"):
                paths.add(str(path))
    return sorted(paths)
