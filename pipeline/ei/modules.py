"""Trains a pack of `torch.nn` networks, built in or the user's own, and measures their layers as they learn."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.data.dataset import Dataset
from pipeline.data.pixels import CHUNK_VALUES, flat, floats
from pipeline.ei.information import Plane, Stored
from pipeline.ei.measurement import TRACKED
from pipeline.ei.model import measure_step
from pipeline.ei.running import steps_on
from pipeline.ei.settings import Design, Member
from pipeline.mi.intervals import unexplained
from pipeline.mi.representations import representations
from pipeline.pack.adam import Adam
from pipeline.pack.layers import finite_members
from pipeline.pack.loop import Loop
from pipeline.pack.modules import Modules, copy_of, set_tensors
from pipeline.pack.random import Batches, Seeds, generator, seeded_globals, take
from pipeline.run import Result, Run

EVALUATED_EXAMPLES = 2000
RANGE_EXAMPLES = 256  # from which each unit's range is taken


def losses(outputs: Tensor, targets: Tensor, of_classes: str = "cross_entropy") -> Tensor:
    """(members, batch). `targets` are class numbers, or have the shape of `outputs`."""
    if not targets.is_floating_point():
        if of_classes == "cross_entropy":
            return functional.cross_entropy(outputs.mT, targets, reduction="none")
        targets = torch.zeros_like(outputs).scatter_(2, targets.unsqueeze(2), 1)
    return (outputs - targets).square().sum(2)


def compute(data: Dataset, runs: Sequence[Run[Design, Member]], schedule: Sequence[int], loop: Loop) -> list[Result]:
    design, method = runs[0].shared, runs[0].shared.method
    assert method is not None
    seeds, starts = Seeds([run.own.seed for run in runs], loop.device), [run.starts[0] for run in runs]
    networks = Modules(starts, loop.device, design.batch, alike=True)
    train, test = data.train.head(design.examples), data.test.head(EVALUATED_EXAMPLES)
    x, y, test_x, test_y = (loop.tensor(array) for array in (train.x, train.y, test.x, test.y))
    # The example whose target each one is given. The control's are others'.
    rows = torch.arange(len(x), device=loop.device).repeat(len(runs), 1)
    for own, run in zip(rows, runs):
        if run.own.shuffled:
            own.copy_(torch.randperm(len(own), generator=generator(run.own.seed, "shuffle")))
    test_rows = torch.arange(len(test_x), device=loop.device).expand(len(runs), -1)
    plane = Plane(data, loop)

    def targets(x: Tensor, y: Tensor, rows: Tensor) -> Tensor:
        if data.task == "none":
            return flat(take(x, rows), 2)
        return take(y, rows).unsqueeze(2) if data.task == "regress" else take(y, rows)

    @torch.no_grad()
    def scored(x: Tensor, y: Tensor, rows: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Each member's loss and accuracy on each example."""
        chunk = max(1, CHUNK_VALUES // data.features)
        parts = x[: rows.shape[1]].split(chunk)
        outputs = torch.cat([networks(floats(part).expand(len(runs), *part.shape)) for part in parts], 1)
        wanted = torch.cat([targets(x, y, part) for part in rows.split(chunk, 1)], 1)
        lost = losses(outputs, wanted, method.loss).cpu().numpy()
        if data.task == "classify":
            return lost, (outputs.argmax(2) == wanted).cpu().numpy()
        return lost, 1 - np.stack([unexplained(*member) for member in zip(lost, wanted.cpu().numpy())])

    def record(step: int) -> None:
        networks.eval()
        points: list[dict] = [{} for _ in runs]
        for name, split in (("train", (x, y, rows[:, :EVALUATED_EXAMPLES])), ("test", (test_x, test_y, test_rows))):
            lost, right = scored(*split)
            for point, loss, accuracy in zip(points, lost.mean(1, np.float64), right.mean(1)):
                point |= {f"{name}/loss": float(loss), f"{name}/accuracy": float(accuracy)}
        for member in np.flatnonzero(finite_members(*networks.parameters())).tolist():
            network = set_tensors(copy_of(starts[member].module).to(loop.device), networks.member(member)).eval()
            options = design.measuring(2**21, seeds.values[member], step)
            with seeded_globals(0, loop.device):
                example = floats(x[: max(2, min(RANGE_EXAMPLES, CHUNK_VALUES // data.features))])
                layers = {name: measure_step(found, **options) for name, found in steps_on(network, [example]).items()}
                passed = representations(network, Stored(plane.x))
            for depth, (name, layer) in enumerate(layers.items(), 1):
                found = {name: layer[name] for name in TRACKED} | plane.place(passed.get(name, [None])[0])
                points[member] |= {f"layer{depth}/{name}": value for name, value in found.items()}
        loop.record(step, points)
        networks.train()

    adam, batches = Adam(networks.parameters()), Batches(seeds, len(x), design.batch)

    def update(picked: Tensor) -> None:
        lost = losses(networks(floats(take(x, picked))), targets(x, y, rows.gather(1, picked)), method.loss)
        lost.mean(1).sum().backward()
        if method.optimiser == "adam":
            adam.step(design.learning_rate)
        else:
            _descend(networks, design.learning_rate * batches.size)  # as the paper sums over the batch

    captured = loop.captured(update, networks)
    for index in loop.steps("train", len(schedule), networks, adam):
        for step in range(schedule[max(0, index - 1)], schedule[index]):
            captured(batches[step])
        record(schedule[index])

    results = []
    networks.eval()
    right = scored(test_x, test_y, test_rows)[1]
    for member, finite in enumerate(finite_members(*networks.parameters())):
        last = loop.curves[member][-1]
        result = Result({name.replace("/", "_"): last[name] for name in last if name != "step"}, diverged=not finite)
        result.arrays = {name: tensor.cpu().numpy() for name, tensor in networks.member(member).items()}
        result.add_outcomes("test_accuracy", right[member])
        results.append(result)
    return results


@torch.no_grad()
def _descend(networks: Modules, rate: float) -> None:
    for weight in networks.parameters():
        if weight.grad is not None:
            weight.sub_(weight.grad, alpha=rate)
            weight.grad = None
