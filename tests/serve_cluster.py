"""Runs a cluster on loopback until its input closes: a head without CPUs, and workers with a pretend GPU each.

Given a port, it has two workers and a dashboard there. Without one it has no workers, and an autoscaler.
"""

import json
import sys
from pathlib import Path

from ray.cluster_utils import AutoscalingCluster, Cluster

STORE = {"object_store_memory": 150 * 2**20}


def fixed(port):
    head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": port, **STORE}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    workers = [cluster.add_node(num_cpus=1, num_gpus=1, **STORE) for _ in range(2)]
    raylets = [node.all_processes["raylet"][0].process.pid for node in workers]
    return cluster, {"address": cluster.address, "raylets": raylets}


def autoscaling():
    """It stops every Ray that it can see, so it needs a process namespace of its own."""
    worker = {"resources": {"CPU": 1, **STORE}, "node_config": {}, "min_workers": 0, "max_workers": 5}
    cluster = AutoscalingCluster({"CPU": 0, **STORE}, {"worker": worker}, autoscaler_v2=True, max_workers=5)
    cluster.start()
    return cluster, {"address": "127.0.0.1:6379"}


if __name__ == "__main__":
    cluster, about = fixed(int(sys.argv[1])) if sys.argv[1:] else autoscaling()
    Path("cluster.partial").write_text(json.dumps(about))
    Path("cluster.partial").rename("cluster.json")
    sys.stdin.read()
    cluster.shutdown()
