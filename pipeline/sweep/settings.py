"""Where and how packs run, with the defaults. params.yaml explains each setting."""

from dataclasses import dataclass
from typing import Annotated

from pipeline.settings import Auto, Count, Positive, Share, Strength, between


@dataclass(frozen=True)
class Cluster:
    address: str = ""
    cpus_per_pack: Count = 1
    gpus_per_pack: Share | Auto = "auto"
    memory_gb: Positive | Auto = "auto"
    max_pack: Count = 256
    retries: Annotated[int, between(0)] = 3
    wait_seconds: Strength = 900.0
    checkpoints: str = ""
    checkpoint_seconds: Positive = 60.0

    def __post_init__(self) -> None:
        if "://" in self.address:
            raise ValueError(
                "address is auto or host:port, on a node of the cluster. From elsewhere, use `infosweep launch`"
            )
