"""Where and how packs run, with the defaults. params.yaml explains each setting."""

from dataclasses import dataclass, field
from typing import Annotated

from pipeline.settings import Auto, Count, Positive, Share, Strength, between


@dataclass(frozen=True)
class Cluster:
    address: str = ""
    workers: Annotated[int, between(0, 10_000)] = 0
    worker: dict[str, Strength] = field(default_factory=dict)
    brief_seconds: Strength = 15.0
    cpus_per_pack: Count = 1
    gpus_per_pack: Share | Auto = "auto"
    graphs: bool = True
    memory_gb: Positive | Auto = "auto"
    max_pack: Count = 256
    retries: Annotated[int, between(0)] = 3
    wait_seconds: Strength = 900.0
    checkpoints: str = ""
    checkpoint_seconds: Positive = 60.0

    def __post_init__(self) -> None:
        if self.workers and not (self.worker.get("CPU") or self.worker.get("GPU")):
            raise ValueError("worker must say what each of the workers has, such as { CPU: 8, GPU: 1 }")
        if lower := {"cpu", "gpu"} & self.worker.keys():
            raise ValueError(f"in worker, Ray's name for {min(lower)} is {min(lower).upper()}")
        if "://" in self.address:
            raise ValueError(
                "address is auto or host:port, on a node of the cluster. From elsewhere, use `infosweep launch`"
            )
