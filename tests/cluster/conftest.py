import pytest

from swath.sampling.backends.cluster import connect, on_loopback


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    """A real cluster on this machine: a head with no CPUs, so that workers run on two other nodes of two each."""
    from ray.cluster_utils import Cluster

    home = tmp_path_factory.mktemp("head")
    with on_loopback(home):
        # Give a lost node up sooner, and start no processes ahead of time.
        system = {
            "health_check_period_ms": 1000,
            "prestart_worker_first_driver": False,
            "enable_worker_prestart": False,
        }
        cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, "_system_config": system})
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=2, resources={"simulator": 1})
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture(scope="module")
def cluster(nodes):
    """The cluster, joined. Samplers and runs then share this connection."""
    connection = connect(nodes.address)
    yield nodes
    connection.close()
