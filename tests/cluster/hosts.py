"""A Ray cluster on hosts that share no folder: each has its own network, mount and process namespaces.

The hosts are joined by a bridge inside the head's namespace and have no other route, so nothing that Ray sends
can leave them. No namespace has a name, and each ends with its first process, which ends with this one.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from swath.sampling.backends.cluster import SILENT

UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
ADDRESSES = ["192.0.2.1", "192.0.2.2", "192.0.2.3"]
"""The head's, and the two nodes'. The range is reserved for documentation."""


class Host:
    def __init__(self, address, folder, undo):
        self.address, self.folder = address, folder
        pipe = subprocess.PIPE
        first = undo.enter_context(subprocess.Popen([*UNSHARE, "sh", "-c", "echo; read x"], stdin=pipe, stdout=pipe))
        assert first.stdout.readline() == b"\n"
        (inside,) = psutil.Process(first.pid).children()
        self.pid = inside.pid
        assert Path(f"/proc/{self.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()

    def run(self, *command, **variables):
        """The command's standard output. It runs in the folder that no other host sees."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--pid", "env", f"--chdir={self.folder}"]
        # Without the autoscaler's file in its home, Ray would look for a cloud. The hosts share no token.
        variables |= SILENT | {"HOME": str(self.folder), "RAY_AUTH_MODE": "disabled"}
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # to listen on the bridge
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:  # daemons keep a pipe open
            status = subprocess.call(
                [*enter, *command], env=os.environ | variables, stdout=out, stderr=errors, timeout=600
            )
            out.seek(0), errors.seek(0)
            assert status == 0, errors.read()
            return out.read()

    def ip(self, *lines):
        for line in lines:
            subprocess.run(["nsenter", f"--target={self.pid}", "--net", "ip", *line.split()], check=True)

    def start_ray(self, options):
        self.run("sh", "-c", "echo 'max_workers: 0' > ray_bootstrap_config.yaml")
        options += f" --node-ip-address={self.address} --object-store-memory={100 * 2**20}"
        self.run(sys.executable, "-m", "ray.scripts.scripts", "start", *shlex.split(options))


def require_namespaces():
    for program in ("ip", "unshare", "nsenter"):
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not installed")
    trial = "ip link add name hub type bridge && ip link add name near type veth peer name far"
    if (done := subprocess.run([*UNSHARE, "sh", "-c", trial], capture_output=True, text=True)).returncode:
        pytest.skip(f"cannot make network namespaces: {done.stderr.strip()}")


@contextmanager
def separate_hosts(system_config="{}"):
    """Yields the head, which has no CPUs. Nodes 1 and 2 have two each, and hang on its links `node1` and `node2`."""
    require_namespaces()
    with ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))  # a socket's path must be short
        head, *nodes = (Host(address, folder, undo) for address in ADDRESSES)
        head.ip("link add name hub type bridge", f"address add {head.address}/24 dev hub")
        head.ip("link set lo up", "link set hub up")
        for number, node in enumerate(nodes, 1):
            head.ip(f"link add name node{number} type veth peer name wire netns {node.pid}")
            head.ip(f"link set node{number} master hub up")
            node.ip(f"address add {node.address}/24 dev wire", "link set lo up", "link set wire up")
            node.run("mount", "-t", "tmpfs", "own", str(folder))
        system = shlex.quote(system_config)
        head.start_ray(f"--head --num-cpus=0 --include-dashboard=false --temp-dir={folder} --system-config={system}")
        for node in nodes:
            node.start_ray(f"--address={head.address}:6379 --num-cpus=2")
        yield head
