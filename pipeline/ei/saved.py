"""The study's trained networks as one safetensors file, and as plain `torch.nn` modules."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import nn

from pipeline.ei.bins import ACTIVATIONS
from pipeline.ei.layer import as_layer
from pipeline.model_files import model_bytes, read_model
from pipeline.run import Finished


def serialise(trained: Sequence[Finished]) -> bytes:
    weights: dict[str, np.ndarray] = {}
    networks = {}
    for item in trained:
        layers = item.arrays()
        weights |= {f"{item.run.name}/{layer}": weight for layer, weight in layers.items()}
        networks[item.run.name] = {"activation": item.run.shared.activation, "layers": len(layers)}
    return model_bytes(weights, {"networks": networks})


def load(path: str | Path) -> dict[str, nn.Sequential]:
    """Opens results/ei/networks.safetensors. Each network is under its run's name, such as "iris tanh seed 0"."""
    weights, about = read_model(path, "networks", "file of EI networks")
    networks = {}
    for name, shape in about["networks"].items():
        networks[name] = nn.Sequential()
        for depth in range(1, shape["layers"] + 1):
            networks[name].append(as_layer(weights[f"{name}/layer{depth}"]))
            networks[name].append(copy.deepcopy(ACTIVATIONS[shape["activation"]]))
    return networks
