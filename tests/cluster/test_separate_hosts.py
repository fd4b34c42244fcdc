"""A head and two nodes that share no folder. The user's code lies where only the head can see it."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from cluster.hosts import separate_hosts

import swath
from swath.files.writing import write_document

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]

MODULES = {
    "registering": "import gymnasium\ngymnasium.register('Slow-v0', 'slow:Slow')",
    "slow": "from gymnasium.envs.classic_control import CartPoleEnv\nclass Slow(CartPoleEnv): pass",
    "wrapping": "import gymnasium\nclass Plain(gymnasium.Wrapper): pass",
    "connecting": "from swath.connectors.rewards import ScaleRewards\nclass Scaled(ScaleRewards): pass",
    "losing": "def small(model, windows):\n    return model.xp.mean(model(windows).values ** 2)",
    "hooking": """
import ray
class Note:
    def on_run_start(self, run):
        (run.folder / "nodes").write_text(str(len(ray.nodes())))
""",
}
CONFIG = {
    "env": {"id": "registering:Slow-v0", "wrappers": ["wrapping:Plain"]},
    "framework": "torch",
    "algorithm": {"name": "ppo", "epochs": 1, "extra_losses": ["losing:small"]},
    "connectors": [{"connecting:Scaled": {"factor": 0.5}}],
    "hooks": ["hooking:Note"],
    "sampling": {"backend": "ray", "envs_per_worker": 1, "fragment_length": 8},
    "stop": {"steps": 8},
    "evaluation": {"episodes": 0},
    "logging": {"tensorboard": False},
}
SWEEPING = """
import sys, swath
try:
    print([each.error or each.status for each in swath.sweep(*sys.argv[1:], 1, backend="ray")])
except swath.SwathError as error:
    print(type(error).__name__, error)
"""
CUTTING = """
import json, subprocess, threading, time, ray, swath, slow
from swath.sampling.backends.cluster import connect

class Placed(swath.Worker):
    def host(self):
        return ray.util.get_node_ip_address()

@ray.remote(num_cpus=1)
class Tenant:
    pass

def free_cpus(expected):
    deadline = time.monotonic() + 60
    while (free := ray.available_resources().get("CPU", 0)) != expected and time.monotonic() < deadline:
        time.sleep(0.2)
    return free

connection = connect()
tenants = [Tenant.options(resources={f"node:192.0.2.{number}": 0.1}).remote() for number in (2, 3)]
ray.get([each.__ray_ready__.remote() for each in tenants])
factory = swath.WorkerFactory(slow.Slow, 2, worker_class=Placed)
with swath.Sampler(factory, swath.RandomPolicy(), "ray", timeout=3) as sampler:
    before = sorted(sampler.call("host"))
    # When the replacement is asked for, the only free CPU lies behind the cut.
    ray.kill(tenants[0])
    assert free_cpus(1) == 1
    subprocess.run(["ip", "link", "set", "node1", "down"], check=True)
    threading.Timer(12, ray.kill, [tenants[1]]).start()
    found = {"before": before, "steps": sampler.sample().num_steps, "after": sampler.call("host")}
found |= {"restarts": sampler.restarts, "free": free_cpus(2)}
group = ray.util.placement_group([{"CPU": 2}])
print(json.dumps(found | {"others can reserve": group.wait(30)}))
"""


@pytest.fixture(scope="module")
def head():
    # Ray gives a silent node up after 20 s in place of 65 s, which is still well after Swath gives up its workers.
    checks = {"health_check_period_ms": 1000, "health_check_timeout_ms": 3000}
    with separate_hosts(json.dumps(checks | {"enable_worker_prestart": False})) as head:
        for name, text in MODULES.items():
            (head.folder / f"{name}.py").write_text(text)
        (head.folder / "config.yaml").write_text(write_document(CONFIG))
        yield head


def output_of(head, script, *arguments, **variables):
    variables["RAY_ADDRESS"] = f"{head.address}:6379"
    return head.run(sys.executable, "-c", script, *arguments, **variables).splitlines()[-1]


def test_a_sweep_into_a_folder_that_the_nodes_cannot_see_says_so(head, tmp_path):
    shutil.copytree(Path(swath.__file__).parent, (installed := tmp_path / "site-packages") / "swath")
    (head.folder / "plain.yaml").write_text("env: slow:Slow")
    message = f"InputError a Ray node cannot see {head.folder / 'out'}; choose a folder that all nodes share"
    assert output_of(head, SWEEPING, "plain.yaml", "out", PYTHONPATH=str(installed)) == message
    assert not (head.folder / "out").exists()


def test_a_sweep_brings_the_nodes_all_the_code_that_its_config_names_and_its_runs_use_the_cluster(head, tmp_path):
    assert output_of(head, SWEEPING, "config.yaml", tmp_path) == "['finished']"
    assert (tmp_path / "seed-0" / "nodes").read_text() == "3"


def test_a_cut_link_costs_one_restart_and_leaves_nothing_reserved(head):
    """It comes last, since it costs the cluster a node."""
    assert json.loads(output_of(head, CUTTING)) == {
        "before": ["192.0.2.2", "192.0.2.3"],
        "steps": 2 * 128,
        "after": ["192.0.2.3", "192.0.2.3"],
        "restarts": 1,
        "free": 2,
        "others can reserve": True,
    }
