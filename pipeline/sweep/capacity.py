"""What a cluster can hold."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.errors import UserError
from pipeline.sweep.settings import Cluster

Resources = Mapping[str, float]
CPU_GIGABYTES, GPU_GIGABYTES = 1, 8  # that a pack plans for, unless told
MAX_NODES = 1024  # of an autoscaler's group that has no limit


@dataclass(frozen=True)
class Capacity:
    request: dict[str, float]  # of one pack
    workers: int  # packs that can run at once, now or after autoscaling
    memory: float  # bytes that a pack may plan for

    @property
    def gpu(self) -> bool:
        return "GPU" in self.request


def capacity(cluster: Cluster, live: list[Resources], possible: list[Resources]) -> Capacity:
    """Fails at once if no node, present or to come, could hold a pack: Ray would wait for ever."""
    gpus = cluster.gpus_per_pack
    if gpus == "auto":
        gpus = 1.0 if any(node.get("GPU") for node in live + possible) else 0.0
    request = {"CPU": cluster.cpus_per_pack, "GPU": gpus} if gpus else {"CPU": float(cluster.cpus_per_pack)}
    workers = max(slots(live, request), slots(possible, request))
    if not workers:
        scaling = f", and can scale to {describe(possible)}" if possible else ""
        raise UserError(
            f"a pack asks for {_in_words(request)} (cluster.cpus_per_pack, cluster.gpus_per_pack), "
            f"but the cluster has {describe(live)}{scaling}"
        )
    return Capacity(request, workers, pack_memory(cluster, gpus))


def pack_memory(cluster: Cluster, gpus: float) -> float:
    if cluster.memory_gb != "auto":
        return cluster.memory_gb * 2**30
    return (GPU_GIGABYTES * gpus if gpus else CPU_GIGABYTES) * 2**30


def slots(nodes: list[Resources], request: Resources) -> int:
    def held(node: Resources) -> int:
        by_cpu = int(node.get("CPU", 0) // request["CPU"])
        if "GPU" not in request:
            return by_cpu
        return min(by_cpu, int(node.get("GPU", 0)) * int(round(1 / request["GPU"], 9)))

    return sum(map(held, nodes))


def describe(nodes: list[Resources]) -> str:
    return "; ".join(f"{count} × ({kind})" for kind, count in Counter(map(_in_words, nodes)).items())


def _in_words(node: Resources) -> str:
    return f"{node.get('CPU', 0):g} CPU and {node.get('GPU', 0):g} GPU"


def live_nodes() -> list[Resources]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def autoscaled_nodes() -> list[Resources]:
    """The nodes that the cluster's autoscaler may run, if it has one."""
    import ray

    config = ray._private.state.state.get_cluster_config()
    nodes: list[Resources] = []
    for group in config.node_group_configs if config else []:
        nodes += [dict(group.resources)] * (group.max_count if 0 <= group.max_count < MAX_NODES else MAX_NODES)
    return nodes
