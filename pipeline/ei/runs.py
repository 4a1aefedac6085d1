"""Computes a pack of EI runs: networks measured through training, the population, single edges, or two-input units."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from pipeline.data.dataset import Dataset
from pipeline.ei import diagnostics, edges, modules, population
from pipeline.ei.information import Plane
from pipeline.ei.kernels import linear
from pipeline.ei.layer import measure
from pipeline.ei.measurement import TRACKED, Measurement
from pipeline.ei.settings import Breed, Design, Edge, Member
from pipeline.ei.train import Networks, descend
from pipeline.pack.layers import finite_members
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.random import Batches, Seeds, generator
from pipeline.run import Result, Run

EVALUATED_EXAMPLES = 10_000
# Of the steps, at the first geometric checkpoint. Of the paper's networks, only sigmoids start on a long plateau.
FIRST_SHARES = {"sigmoid": 5e-3, "tanh": 2e-4, "relu": 5e-4}
RELU_RATE_SHARE = 0.1  # at the full rate, spikes in the loss switch whole layers off for good


def compute(data: Dataset | None, runs: Sequence[Run], loop: Loop) -> list[Result]:
    if data is not None and isinstance(runs[0].shared, Breed):
        return population.compute(data, runs, loop)
    if data is not None and runs[0].shared.method:
        return modules.compute(data, runs, _schedule(runs[0].shared), loop)
    if data is not None:
        return _networks(data, runs[0].shared, runs, loop)
    table = edges.edge if isinstance(runs[0].shared, Edge) else edges.manifold
    return [table(run.shared, run.own, loop.device) for run in runs]


def _schedule(design: Design) -> list[int]:
    shares = np.linspace(0, 1, design.checkpoints + 1)
    if design.spacing == "quadratic":
        shares **= 2
    elif design.spacing == "geometric":
        first = FIRST_SHARES["sigmoid" if design.method else design.activation]
        shares[1:] = np.geomspace(1, first, design.checkpoints)[::-1]
    return np.unique(np.rint(shares * design.steps).astype(int)).tolist()


def _networks(data: Dataset, design: Design, runs: Sequence[Run[Design, Member]], loop: Loop) -> list[Result]:
    seeds = Seeds([run.own.seed for run in runs], loop.device)
    networks = Networks(
        seeds, [data.features, *design.hidden, len(data.classes)], design.activation, design.initial_scale
    )
    train, test = data.train.head(design.examples), data.test.head(EVALUATED_EXAMPLES)
    x, test_x, test_y = loop.tensor(train.x).flatten(1), loop.tensor(test.x).flatten(1), loop.tensor(test.y)
    labels = loop.tensor(train.y).repeat(len(runs), 1)
    for own, run in zip(labels, runs):
        if run.own.shuffled:
            own.copy_(own[torch.randperm(len(own), generator=generator(run.own.seed, "shuffle"))])
    one_hot = torch.eye(len(data.classes), device=loop.device)
    targets, batches, schedule = one_hot[labels], Batches(seeds, len(x), design.batch), _schedule(design)

    rate = design.learning_rate
    if design.activation == "relu" and design.relu_training == "alive":
        networks.wake(x[:EVALUATED_EXAMPLES])
        rate *= RELU_RATE_SHARE

    @lru_cache(len(runs))  # the last checkpoint's serve the ablation too
    def measured(member: int, step: int) -> list[Measurement]:
        options = design.measuring(2**22, seeds.values[member], step)
        return [measure(linear(weight[member]), design.activation, **options) for weight in networks.weights]

    update, plane = loop.captured(networks.stepper(rate)), Plane(data, loop)
    for index in loop.steps("train", len(schedule), networks):
        step = schedule[index]
        descend(update, x, targets, batches, schedule[max(0, index - 1)], step)
        figures = {}
        for name, inputs, y in (
            ("train", x[:EVALUATED_EXAMPLES], labels[:, :EVALUATED_EXAMPLES]),
            ("test", test_x, test_y),
        ):
            outputs = networks(inputs).mT
            figures[f"{name}/loss"] = (outputs - one_hot[y]).square().sum(2).mean(1)
            figures[f"{name}/accuracy"] = (outputs.argmax(2) == y).double().mean(1)
        rows, finite = member_rows(figures), finite_members(*networks.weights)
        passed = list(networks.layers(plane.x.flatten(1)))
        for member in np.flatnonzero(finite).tolist():
            for depth, (layer, values) in enumerate(zip(measured(member, step), passed), 1):
                found = {name: getattr(layer, name) for name in TRACKED} | plane.place(values[member].T)
                rows[member] |= {f"layer{depth}/{name}": value for name, value in found.items()}
        loop.record(step, rows)

    results, right = [], (networks(test_x).argmax(1) == test_y).cpu().numpy()
    for member, finite_member in enumerate(finite_members(*networks.weights)):
        last, seed = loop.curves[member][-1], seeds.values[member]
        result = Result(
            {name.replace("/", "_"): last[name] for name in last if name != "step"}, diverged=not finite_member
        )
        weights = [weight[member] for weight in networks.weights]
        result.arrays = {f"layer{depth}": weight.cpu().numpy() for depth, weight in enumerate(weights, 1)}
        result.add_outcomes("test_accuracy", right[member])
        if finite_member and not runs[member].own.shuffled:
            layers = measured(member, design.steps)
            diagnostics.add_ablation(result, networks, weights, layers, test_x, test_y, seed)
            if design.activation == "sigmoid":
                result.tables["convergence"] = diagnostics.convergence(weights, layers, design, seed)
                result.tables["integration"] = diagnostics.integration(weights, design, seed)
        results.append(result)
    return results
