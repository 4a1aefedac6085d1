"""The EI study's runs: its networks with every `auto` settled, and the paper's experiments on single edges."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any

import numpy as np

from pipeline.data.dataset import Dataset
from pipeline.data.pixels import CHUNK_VALUES, coarse_shape
from pipeline.data.prepared import Prepared
from pipeline.deferred import Code
from pipeline.ei.networks import built_in
from pipeline.ei.settings import (
    FACTORS,
    MOST_NETWORKS,
    Activation,
    Breed,
    Design,
    Individual,
    Member,
    Method,
    Network,
    OneEdge,
    Overflow,
    Protocol,
    Settings,
    Training,
)
from pipeline.ei.train import STEPS
from pipeline.errors import UserError
from pipeline.pack.encoders import kind_of
from pipeline.pack.modules import Start
from pipeline.pack.start import starts_of
from pipeline.run import Run
from pipeline.settings import Common, fields_of

EDGES: list[tuple[Activation, Overflow]] = [("sigmoid", "clip"), ("tanh", "clip"), ("relu", "clip"), ("relu", "drop")]
PAPER_HIDDEN, SGD_STEPS = (6, 6, 6), 100_000
WIDE, NARROW = 32, 6  # units of the first hidden layer, and the least of the second
ADAM_EPOCHS, ADAM_STEPS, ADAM_RATE = 60, (400, 4000), 3e-3
GPU_WEIGHTS = 20_000  # under which a core does an update's products in the time that their launches would take
# Rough costs on one core, by which packs are balanced.
UPDATE_SECONDS, PACK_UPDATE_SECONDS, MEASURING_SECONDS = 2e-6, 1e-5, 5e-6  # of one layer; the last at a tolerance of 1
EDGE_SECONDS, UNIT_SECONDS = 0.02, 5e-3
AUTOGRAD_SECONDS, ROUGH_SECONDS = 6e-5, 0.03  # of a layer in the population: an update of its pack, and its measurement


@dataclass(frozen=True)
class Case:
    """A network that trains on this data."""

    name: str
    role: str
    dataset: str
    network: Network
    designs: list[Design]  # one for each activation


def cases(settings: Settings, datasets: Prepared) -> Iterator[Case]:
    own_data, found = datasets.about["own"], []
    for name, network in settings.networks.items():
        if (dataset := network.dataset(own_data)) and network.activations:
            activations = ("own",) if isinstance(network.model, Code) else network.activations
            designs = [_design(settings, network, dataset, datasets[dataset], each) for each in activations]
            renamed = own_data and "own" not in settings.networks
            found.append(Case(name.replace("mnist", "own") if renamed else name, "main", dataset, network, designs))
    # On each dataset, the first network with a control, or else the first of all, has the depth of the role `main`.
    layered = [case for case in found if not isinstance(case.network.model, Code)]
    leading = sorted(layered, key=lambda case: not case.network.control)
    depths = {case.dataset: len(case.designs[0].hidden) for case in reversed(leading)}
    for case in found:
        first = case.designs[0]
        surplus = len(first.hidden) - depths[case.dataset] if case in layered else 0
        yield case if surplus == 0 else replace(case, role="deeper" if surplus > 0 else "shallower")
        if case.network.control:
            control = first if first.method else replace(first, activation="sigmoid")
            yield replace(case, name=f"{case.name}-shuffled", role="control", designs=[control])


def _design(settings: Settings, network: Network, dataset: str, data: Dataset, activation: str) -> Design:
    like_paper = dataset != "main" and not isinstance(network.model, Code) and bool(data.classes)

    def settled(name: str, in_paper: Any, otherwise: Any) -> Any:
        if (value := getattr(network, name)) != "auto":
            return value
        return in_paper if like_paper else otherwise

    method = Method(
        model=kind_of(network.model, data, own_data=dataset == "main"),
        bias=settled("bias", False, True),
        loss=settled("loss", "squared", "cross_entropy") if data.classes else "squared",
        optimiser=settled("optimiser", "sgd", "adam"),
    )
    steps, rate = SGD_STEPS, settings.learning_rate
    if method.optimiser == "adam":
        steps, rate = int(np.clip(ADAM_EPOCHS * len(data.train.y) // network.batch, *ADAM_STEPS)), ADAM_RATE
    hidden = settled("hidden", PAPER_HIDDEN, (WIDE, int(np.clip(data.outputs, NARROW, WIDE))))
    # The paper's own networks have a faster loop.
    is_papers = like_paper and hidden and activation in STEPS and method == Method("mlp", False, "squared", "sgd")
    shared = fields_of(Protocol, settings) | fields_of(Training, network)
    shared |= {
        "hidden": hidden,
        "steps": settled("steps", steps, steps),
        "learning_rate": settled("learning_rate", rate, rate),
    }
    return Design(**shared, activation=activation, method=None if is_papers else method)


def _starts(case: Case, design: Design, data: Dataset, seeds: Sequence[int]) -> dict[int, Start]:
    if design.method is None:
        return {}
    outputs = math.prod(coarse_shape(data.shape)) if data.task == "none" else data.outputs
    code = case.network.model if isinstance(case.network.model, Code) else built_in(design)
    return starts_of(code, data.train.x, seeds, head=outputs)


def plan(settings: Settings, common: Common, datasets: Prepared) -> list[Run]:
    """On the user's data, the paper's experiments on single edges are left out."""
    runs: list[Run] = []
    for case in cases(settings, datasets):
        data = datasets[case.dataset]
        for design in case.designs:
            starts = _starts(case, design, data, common.seeds)
            runs += [_run(case, design, seed, data, starts.get(seed)) for seed in common.seeds]
    runs += _population(settings, common, datasets)
    if datasets.about["own"]:
        return runs
    for edge in (OneEdge(activation, bins, overflow) for bins in settings.edge.bins for activation, overflow in EDGES):
        name = f"edge {edge.activation} {edge.bins} bins, {edge.overflow}"
        runs.append(Run(name, vars(edge), "", replace(settings.edge, bins=()), edge, EDGE_SECONDS, suits_gpu=False))
    if points := settings.manifold.points:
        columns = {"activation": "sigmoid"}
        seconds = UNIT_SECONDS * points**2
        runs.append(
            Run("manifold sigmoid", columns, "", settings.manifold, settings.tolerance, seconds, suits_gpu=False)
        )
    return runs


def _population(settings: Settings, common: Common, datasets: Prepared) -> Iterator[Run]:
    """Without labels there is no gap to predict."""
    grid = settings.population
    if not grid.enabled or datasets["small"].task == "none":
        return
    values = [getattr(grid, factor) for factor in FACTORS]
    if (count := math.prod(map(len, values))) > MOST_NETWORKS:
        raise UserError(f"ei.population has {count:,} combinations, and the limit is {MOST_NETWORKS:,}")
    for *chosen, seed in product(*values, common.seeds):
        columns = dict(zip(FACTORS, chosen)) | {"seed": seed}
        width, depth, rate, decay, share, noise = chosen
        training = f"rate {rate:g}, decay {decay:g}, data {share:g}, noise {noise:g}"
        yield Run(
            name=f"population {depth}×{width}, {training}, seed {seed}",
            columns=columns,
            dataset="small",
            shared=Breed(width, depth, rate, decay, grid.examples, grid.steps, settings.bins),
            own=Individual(share, noise, seed),
            seconds=(depth + 1) * (grid.steps * UPDATE_SECONDS * (1 + width / WIDE) ** 2 + ROUGH_SECONDS),
            pack_seconds=(depth + 1) * grid.steps * AUTOGRAD_SECONDS,
            memory=2e6 + 1e5 * width * depth,
            suits_gpu=width**2 * depth > GPU_WEIGHTS,
        )


def _suits_gpu(design: Design, data: Dataset) -> bool:
    if design.method and design.method.model != "mlp":
        return True
    return sum(map(math.prod, pairwise([data.features, *design.hidden, data.outputs]))) > GPU_WEIGHTS


def _run(case: Case, design: Design, seed: int, data: Dataset, start: Start | None) -> Run:
    layers, member = len(design.hidden) + 1, Member(seed, shuffled=case.role == "control")
    seconds, pack_seconds = layers * UPDATE_SECONDS, layers * PACK_UPDATE_SECONDS
    memory = 2e7 + 100 * design.examples * data.outputs
    if start:
        seconds, pack_seconds = start.profile.seconds(design.batch)
        memory += start.profile.memory(design.batch) + 16 * CHUNK_VALUES
    return Run(
        name=f"{case.name} {design.activation} seed {member.seed}",
        columns={"network": case.name, "activation": design.activation, **vars(member)},
        dataset=case.dataset,
        shared=design,
        own=member,
        seconds=seconds * design.steps + layers * MEASURING_SECONDS * design.checkpoints / design.tolerance**2,
        pack_seconds=pack_seconds * design.steps,
        memory=memory,
        suits_gpu=_suits_gpu(design, data),
        starts=(start,) if start else (),
    )
