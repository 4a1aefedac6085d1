"""Runs a head without CPUs and two workers with a pretend GPU each, on loopback, until its input closes."""

import json
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    store = {"object_store_memory": 150 * 2**20}
    head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": int(sys.argv[1]), **store}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    workers = [cluster.add_node(num_cpus=2, num_gpus=1, **store) for _ in range(2)]
    raylets = [node.all_processes["raylet"][0].process.pid for node in workers]
    Path("cluster.partial").write_text(json.dumps({"address": cluster.address, "raylets": raylets}))
    Path("cluster.partial").rename("cluster.json")
    sys.stdin.read()
    cluster.shutdown()
