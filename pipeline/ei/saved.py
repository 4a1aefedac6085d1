"""The study's trained networks as one safetensors file, and as plain `torch.nn` modules."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from pipeline.ei.bins import ACTIVATIONS
from pipeline.ei.kernels import linear
from pipeline.ei.networks import network, options_of
from pipeline.model_files import model_bytes, read_model
from pipeline.pack.saved import rebuilt, saved_module
from pipeline.run import Finished


def serialise(trained: Sequence[Finished]) -> bytes:
    weights: dict[str, np.ndarray] = {}
    networks: dict[str, dict[str, Any]] = {}
    for item in trained:
        name, design, layers = item.run.name, item.run.shared, item.arrays()
        if design.method:
            record, of_module = saved_module(item.run.starts[0], layers, "", f"{name}/")
            weights |= of_module
            options = None if design.method.model == "own" else options_of(design)
            networks[name] = {"module": record, "options": options}
            networks[name]["network"] = item.run.columns["network"].removesuffix(
                "-shuffled" if item.run.own.shuffled else ""
            )
        else:
            weights |= {f"{name}/{layer}": weight for layer, weight in layers.items()}
            networks[name] = {"activation": design.activation, "layers": len(layers)}
    return model_bytes(weights, {"networks": networks})


def load(path: str | Path, models: Mapping[str, Callable] | None = None) -> dict[str, nn.Module]:
    """Opens results/ei/networks.safetensors. Each network is under its run's name, such as "iris tanh seed 0".

    `models` has your own functions, by the names of their networks.
    """
    weights, about = read_model(path, "networks", "file of EI networks")
    networks: dict[str, nn.Module] = {}
    for name, record in about["networks"].items():
        if "module" in record:
            function = (
                partial(network, **record["options"]) if record["options"] else (models or {}).get(record["network"])
            )
            networks[name] = rebuilt(
                record["module"], weights, f"{name}/", function, f"models={{{record['network']!r}: ...}}"
            )
            continue
        networks[name] = layers = nn.Sequential()
        for depth in range(1, record["layers"] + 1):
            layers.extend([linear(weights[f"{name}/layer{depth}"]), copy.deepcopy(ACTIVATIONS[record["activation"]])])
    return networks
