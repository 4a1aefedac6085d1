"""Runs a cluster on loopback until its input closes. Its head has no CPUs.

`fixed PORT` has two workers with a pretend GPU each, and a dashboard there. `autoscaling PORT` has no workers.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider
from ray.cluster_utils import Cluster

STORE = {"object_store_memory": 150 * 2**20}


def serve(**about):
    Path("cluster.partial").write_text(json.dumps(about))
    Path("cluster.partial").rename("cluster.json")
    sys.stdin.read()


def fixed(port):
    head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": int(port), **STORE}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    workers = [cluster.add_node(num_cpus=1, num_gpus=1, **STORE) for _ in range(2)]
    serve(address=cluster.address, raylets=[node.all_processes["raylet"][0].process.pid for node in workers])
    cluster.shutdown()


def autoscaling(port):
    """As Ray's AutoscalingCluster, whose settings its wheel lacks. The nodes end with this process's namespace."""
    address = f"127.0.0.1:{port}"
    kinds = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": {"CPU": 1, **STORE}, "node_config": {}, "min_workers": 0, "max_workers": 5},
    }
    provider = {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"}
    provider |= {"gcs_address": address, "use_node_id_as_ip": True, "launch_multiple": True}
    provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
    config = {"cluster_name": "test", "max_workers": 5, "provider": provider, "auth": {}, "idle_timeout_minutes": 5}
    config |= {"available_node_types": kinds, "head_node_type": "ray.head.default"}
    config |= {f"{kind}_commands": [] for kind in ("setup", "head_setup", "worker_setup", "initialization")}
    config |= {
        "head_start_ray_commands": [],
        "worker_start_ray_commands": [],
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    Path("autoscaling.yaml").write_text(json.dumps(config))
    env = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    env |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID)
    options = [f"--port={port}", "--num-cpus=0", f"--object-store-memory={STORE['object_store_memory']}"]
    options += ["--autoscaling-config=autoscaling.yaml", "--include-dashboard=false"]
    subprocess.run(["ray", "start", "--head", *options], env=os.environ | env, check=True)
    serve(address=address)


if __name__ == "__main__":
    {"fixed": fixed, "autoscaling": autoscaling}[sys.argv[1]](sys.argv[2])
