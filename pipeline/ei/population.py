"""Trains a pack of the population of networks on which causal structure is set against generalisation."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pipeline.data.dataset import Dataset, Split
from pipeline.ei.kernels import linear
from pipeline.ei.model import measure_model
from pipeline.ei.modules import losses
from pipeline.ei.settings import Breed, Individual
from pipeline.pack.adam import Adam
from pipeline.pack.layers import MLP, finite_members
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.random import Seeds, below, take
from pipeline.run import Result, Row, Run

BATCH, BLOCK_STEPS = 50, 100
EVALUATED_EXAMPLES = 5000
LEAST_EXAMPLES = 2
# The networks differ by far more than 2%, and the errors of so many average out.
ROUGH = {"tolerance": 0.1, "relative_tolerance": 0.02, "max_samples": 2**19, "shuffled": False, "progress": False}


def compute(data: Dataset, runs: Sequence[Run[Breed, Individual]], loop: Loop) -> list[Result]:
    breed, members = runs[0].shared, [run.own for run in runs]
    seeds = Seeds([member.seed for member in members], loop.device)
    noise = torch.tensor([[member.label_noise] for member in members], device=loop.device)

    def noisy(name: str, split: Split) -> tuple[Tensor, Tensor]:
        """Some examples get another's label. Held-out ones do too, so that the gap is within one distribution."""
        x, y = loop.tensor(split.x).flatten(1), loop.tensor(split.y)
        is_wrong, other = seeds.uniform(f"{name} noise", 0, 2, len(y)).unbind(1)
        return x, torch.where(is_wrong < noise, y[(other.double() * len(y)).long()], y)

    x, y = noisy("train", data.train.head(breed.examples))
    order = seeds.uniform("share", 0, len(x)).argsort(1)
    sizes = [max(LEAST_EXAMPLES, round(member.data_share * len(x))) for member in members]
    known = torch.tensor(sizes, dtype=torch.float64, device=loop.device).view(-1, 1)

    networks = MLP(seeds, "layer", [data.features, *[breed.width] * breed.depth, data.outputs])
    centre, spread = x.mean(0), x.std(0).mean().clamp_min(1e-6)
    adam = Adam(networks.parameters(), decay=breed.weight_decay)

    def update(inputs: Tensor, labels: Tensor) -> None:
        losses(networks(inputs), labels.unsqueeze(2) if data.task == "regress" else labels).mean(1).sum().backward()
        adam.step(breed.learning_rate)

    captured = loop.captured(update)
    for block in loop.steps("train", math.ceil(breed.steps / BLOCK_STEPS), networks, adam):
        steps = min(BLOCK_STEPS, breed.steps - block * BLOCK_STEPS)
        rows = order.gather(1, below(seeds.uniform("batches", block, steps * BATCH), known))
        for batch in zip(((take(x, rows) - centre) / spread).split(BATCH, 1), y.gather(1, rows).split(BATCH, 1)):
            captured(*batch)

    with torch.no_grad():
        splits = {"train": (x, y)} | {
            name: noisy(name, split.head(EVALUATED_EXAMPLES))
            for name, split in (("val", data.val), ("test", data.test))
        }
        figures = {}
        for name, (inputs, labels) in splits.items():
            counted = order.argsort(1) < known if name == "train" else torch.ones_like(labels, dtype=torch.bool)
            outputs = networks(((inputs - centre) / spread).expand(len(runs), -1, -1))
            figures[f"{name}_accuracy"] = _accuracy(outputs, labels, counted)
        figures |= {f"{name}_gap": figures["train_accuracy"] - figures[f"{name}_accuracy"] for name in ("val", "test")}

        results = []
        for member, (row, finite) in enumerate(zip(member_rows(figures), finite_members(*networks.parameters()))):
            if finite:
                example = (x[order[member, : sizes[member]]] - centre) / spread
                row |= _measures(_alone(networks, member), example, breed.bins, seeds.values[member])
            results.append(Result(row, diverged=not finite))
    return results


def _accuracy(outputs: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
    """Of each member on its counted examples. For a number it is R²."""

    def mean(values: Tensor) -> Tensor:
        return (values.double() * counted).sum(1) / counted.sum(1)

    if not labels.is_floating_point():
        return mean(outputs.argmax(2) == labels)
    return 1 - mean(losses(outputs, labels.unsqueeze(2))) / mean((labels - mean(labels).unsqueeze(1)).square())


def _alone(networks: MLP, member: int) -> nn.Sequential:
    layers = (linear(layer.weight[member].T, layer.bias[member, 0]) for layer in networks.layers)  # type: ignore[index]
    return nn.Sequential(*[module for layer in layers for module in (layer, nn.ReLU())][:-1])


def _measures(network: nn.Sequential, example: Tensor, bins: int, seed: int) -> Row:
    """Summed over the layers, of which one that is dead on the example carries nothing. And the usual rivals."""
    layers = measure_model(network, example, bins=bins, seed=seed, **ROUGH)  # type: ignore[arg-type]
    layers = layers.dropna(subset="sensitivity")
    weights = [layer.weight.double() for layer in network if isinstance(layer, nn.Linear)]
    return {name: float(layers[name].sum(skipna=False)) for name in ("ei", "sensitivity", "degeneracy")} | {
        "ei_stderr": math.hypot(*layers["ei_stderr"]),
        "frobenius_norm": math.prod(float(weight.norm()) for weight in weights),
        "spectral_norm": math.prod(float(torch.linalg.matrix_norm(weight, 2)) for weight in weights),
        "parameters": sum(weight.numel() for weight in network.parameters()),
    }
