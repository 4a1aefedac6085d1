"""What a cluster can hold, and which packs ask it for what."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pipeline.errors import UserError
from pipeline.sweep.packs import Pack, make_packs
from pipeline.sweep.settings import Cluster

Resources = Mapping[str, float]
CPU_GIGABYTES, GPU_GIGABYTES = 1, 8  # that a pack plans for, unless told
MOST_SHARING = 4  # packs on one GPU. Each has a CUDA context of its own
MARK = 0.001  # of a further resource: enough to ask for the kind of node, and too little to run out of


@dataclass(frozen=True)
class Placed:
    pack: Pack
    request: dict[str, float]

    @property
    def gpu(self) -> bool:
        return "GPU" in self.request


def place(cluster: Cluster, runs: Pack, live: list[Resources], begun: Iterable[Sequence[str]] = ()) -> list[Placed]:
    """Fails at once if no node, present or asked for, could hold a pack: Ray would wait for ever."""
    marks = {name: MARK for name in cluster.worker if name not in ("CPU", "GPU")}
    on_cpu, begun = {"CPU": float(cluster.cpus_per_pack)} | marks, list(begun)

    def packs(some: Pack, request: dict[str, float]) -> list[Pack]:
        if some and not (workers := room(cluster, live, request)):
            raise UserError(_no_room(cluster, live, request))
        memory = pack_memory(cluster, request.get("GPU", 0))
        return make_packs(some, workers, memory, cluster.max_pack, "GPU" in request, begun) if some else []

    if cluster.gpus_per_pack != "auto":
        request = on_cpu | ({"GPU": cluster.gpus_per_pack} if cluster.gpus_per_pack else {})
        return [Placed(pack, request) for pack in packs(runs, request)]

    # A pack on a GPU reserves no core, so that packs on cores never keep a GPU waiting.
    on_gpu = {"GPU": 1.0} | marks
    gpus = room(cluster, live, on_gpu)
    has_cores = room(cluster, live, on_cpu) > 0
    heavy = {key: run for key, run in runs.items() if gpus and (run.suits_gpu or not has_cores)}
    light = {key: run for key, run in runs.items() if key not in heavy}
    gpu_packs = packs(heavy, on_gpu)
    sharing = min(MOST_SHARING, math.ceil(len(gpu_packs) / max(gpus, 1)))
    placed = [Placed(pack, on_gpu | {"GPU": _share(pack, sharing, pack_memory(cluster, 1))}) for pack in gpu_packs]
    return placed + [Placed(pack, on_cpu) for pack in packs(light, on_cpu)]


def _share(pack: Pack, sharing: int, memory: float) -> float:
    """A whole, a half or a quarter, which Ray adds up without a rest."""
    fitting = min(sharing, memory / sum(run.memory for run in pack.values()))
    return 0.5 ** int(math.log2(max(1, fitting)))


def room(cluster: Cluster, live: list[Resources], request: Resources) -> int:
    """The packs that can run at once, now or once the workers have come."""
    return max(slots(live, request), cluster.workers * slots([cluster.worker], request))


def _no_room(cluster: Cluster, live: list[Resources], request: Resources) -> str:
    found = (
        f"a pack asks for {_in_words(request)} (cluster.cpus_per_pack, cluster.gpus_per_pack), "
        f"but the cluster has {describe(live)}"
    )
    if cluster.workers:
        return f"{found}, and cluster.worker has {_in_words(cluster.worker)}"
    return (
        f"{found}. If an autoscaler is to add nodes, set cluster.workers and cluster.worker"
        if cluster.address
        else found
    )


def pack_memory(cluster: Cluster, gpus: float) -> float:
    if cluster.memory_gb != "auto":
        return cluster.memory_gb * 2**30
    return (GPU_GIGABYTES * gpus if gpus else CPU_GIGABYTES) * 2**30


def slots(nodes: list[Resources], request: Resources) -> int:
    def held(node: Resources, name: str) -> int:
        if name == "GPU":  # a share cannot span two of them
            return int(node.get(name, 0)) * int(round(1 / request[name], 9))
        return int(round(node.get(name, 0) / request[name], 9))

    return sum(min(held(node, name) for name in request) for node in nodes)


def describe(nodes: list[Resources]) -> str:
    return "; ".join(f"{count} × ({kind})" for kind, count in Counter(map(_in_words, nodes)).items())


def _in_words(node: Resources) -> str:
    marks = [name for name, amount in node.items() if amount == MARK]
    return ", with ".join([f"{node.get('CPU', 0):g} CPU and {node.get('GPU', 0):g} GPU", *marks])


def live_nodes() -> list[Resources]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
