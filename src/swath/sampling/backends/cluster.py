"""This process's one connection to Ray, which workers, replay shards and learners share."""

import atexit
import importlib
import json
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
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swath.errors import InputError, WorkerError, require
from swath.sampling.backends.channel import LARGE
from swath.sampling.backends.host import START_SECONDS

SILENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # where a head reports that reporting is off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes a node's address loopback
}
_OWN_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
"""The resources for which Ray has an option of their own."""
_INSTALLING = {"pip", "uv", "conda", "py_executable", "image_uri", "container"}
"""The keys of a runtime_env that can take a node many minutes to set up."""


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
        here = {
            "HOME": str(Path.home()),
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
            "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # or an older Ray hides GPUs from actors that ask for none
        }
        variables = (here if self.private else {}) | runtime_env.get("env_vars", {})
        self.runtime_env: dict[str, Any] = {"env_vars": variables}
        """To pass to each actor, which inherits the rest from the job."""
        session.users += 1

    @property
    def ray(self) -> Any:
        """The module. Most of its functions would start a new cluster, unasked, if this one had been shut down."""
        if self._session is None or not (ray := sys.modules["ray"]).is_initialized():
            raise WorkerError("Ray has been shut down")
        return ray

    def nodes(self) -> dict[str, dict[str, float]]:
        """The resources of each live node, by its id."""
        return {node["NodeID"]: node["Resources"] for node in self.ray.nodes() if node["Alive"]}

    def room_for(self, resources: Mapping[str, float]) -> float:
        """How many actors with these resources the live nodes could hold, if nothing else ran on them."""
        nodes, needs = self.nodes().values(), [(name, amount) for name, amount in resources.items() if amount]
        fits = (min(int(node.get(name, 0) / amount + 1e-9) for name, amount in needs) for node in nodes)
        return sum(fits) if needs else float("inf")

    def time_to_start(self, resources: Mapping[str, float], count: int) -> float:
        """The seconds to allow `count` such actors beyond a timeout: none, if they cannot all fit."""
        if self.room_for(resources) < count:
            return 0
        return START_SECONDS * (5 if _INSTALLING & self.ray.get_runtime_context().runtime_env.keys() else 1)

    def not_started(self, resources: Mapping[str, float], seconds: float) -> str:
        """What to say of an actor that has had its time to start."""
        total, free = self.ray.cluster_resources(), self.ray.available_resources()
        wanted = ", ".join(f"{amount:g} {name}" for name, amount in resources.items())
        found = ", ".join(f"{free.get(name, 0):g} of {total.get(name, 0):g} {name}" for name in resources)
        needs = f": it needs {wanted} on one node, and all nodes together have {found} free" if resources else ""
        return f"the Ray cluster could not place and start it within {seconds:.0f} s{needs}"

    def kill(self, *actors: Any) -> None:
        with suppress(Exception):  # the cluster may have gone already
            for actor in actors:
                self.ray.kill(actor)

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
        starting.enter_context(_keeping_signals())
        starting.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called")  # JAX's; Ray forks only to exec at once
        if session.private:
            # The head looks in its home some time after it has started, so the folder lasts as long as it does.
            folder = Path(tempfile.mkdtemp(prefix="swath", dir="/tmp" if os.name == "posix" else None))
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            starting.enter_context(on_loopback(folder))
            quiet = {"AUTOSCALER_EVENTS": 0}  # advice to add nodes, on standard output
            undo.enter_context(_changed(vars(ray._private.ray_constants), quiet))
            # With no CPUs, Ray starts no idle processes ahead of time. Swath's actors here ask for none.
            options |= {"address": "local", "include_dashboard": False, "num_cpus": 0, "_temp_dir": str(folder)}
        else:
            starting.enter_context(_changed(os.environ, {"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}))
            runtime_env = _with_code(runtime_env)
        if not runtime_env.get("py_modules"):  # an empty list would keep every actor from starting
            runtime_env.pop("py_modules", None)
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


def _with_code(runtime_env: dict[str, Any]) -> dict[str, Any]:
    """With the modules that other nodes need, after those of the Ray job that this process may be."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env") or {}
    modules = runtime_env["py_modules"] if "py_modules" in runtime_env else local_modules()
    if isinstance(modules, list):  # Ray explains what is wrong with anything else
        modules = [*(job.get("py_modules") or ()), *modules]
    # Under `uv run`, Ray uploads the working directory unasked.
    excludes = {} if "working_dir" in runtime_env else {"excludes": ["**/checkpoints/step-*.safetensors"]}
    return excludes | runtime_env | {"py_modules": modules}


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
    variables["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # or under `uv run` Ray uploads the working directory
    read_at_import = {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}
    with _changed(os.environ, variables), _changed(vars(constants), read_at_import):
        yield


@contextmanager
def _changed(mapping: MutableMapping[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    before = {name: mapping[name] for name in values if name in mapping}
    mapping.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before:
            mapping.pop(name, None)
        mapping.update(before)


def _token() -> dict[str, str]:
    """Keep Ray's token in the real home, where `ray.init` would put it, and tell nodes where that is."""
    with suppress(ImportError):  # an older Ray has no tokens
        setup = importlib.import_module("ray._private.authentication.authentication_token_setup")
        setup.ensure_token_if_auth_enabled()
    path = os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token"
    return {"RAY_AUTH_TOKEN_PATH": str(path)} if Path(path).exists() else {}


@contextmanager
def _keeping_signals() -> Iterator[None]:
    """Ray's SIGTERM handler exits at once, and a terminal's SIGHUP would end its nodes, before a run has saved."""
    handler, mask = signal.getsignal(signal.SIGTERM), signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)  # the processes that Ray has started keep theirs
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
