"""What a CUDA graph needs of a step, checked on a CPU: it is traced once, and replayed with no Python in between."""

import dataclasses
import gc
import random

import numpy as np
import pytest
import torch
from test_modules import Odd, Stacked, unmappable
from test_pack import MEMBERS
from test_views import CASES, datasets, planned, started  # noqa: F401
from torch import nn
from torch.overrides import TorchFunctionMode

from benchmarks.gpu import overlaps
from benchmarks.own_models import Recurrent, Transformer, cnn, mlp
from pipeline.data.dataset import SPLITS, Split
from pipeline.deferred import Code
from pipeline.ei import runs as ei_runs
from pipeline.ei import settings as ei_settings
from pipeline.pack.encoders import CONVOLUTIONAL
from pipeline.pack.graph import Replayed
from pipeline.pack.loop import Loop
from pipeline.pack.modules import MAPPED_BYTES, Modules
from pipeline.pack.precision import fast_fp32
from pipeline.pack.start import starts_of
from pipeline.pack.steady import steadied
from pipeline.pack.trace import Trace
from pipeline.run import Run
from pipeline.vib import runs as vib_runs
from pipeline.vib.settings import Design, Member
from pipeline.views import runs as views_runs
from pipeline.views import settings as views_settings

MOST_OPERATIONS = 250


class Unread(TorchFunctionMode):
    """On a CPU these dispatch nothing."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func.__name__ not in ("tolist", "numpy", "cpu", "__array__")
        return func(*args, **kwargs or {})


class Traced(Replayed):
    trace = None

    def record(self):
        with Unread(), Trace() as self.trace:
            self.output = self.step(*self.inputs)
        operations = self.trace.operations
        self.step, self.replay = None, lambda: [operation.repeat() for operation in operations]


def replaying(loop, made):
    def replayer(step):
        made.append(Traced(step))
        return made[-1]

    loop.replayer = replayer
    return loop


@pytest.fixture(autouse=True)
def mapped_as_on_a_gpu(monkeypatch):
    monkeypatch.setitem(MAPPED_BYTES, "cpu", MAPPED_BYTES["cuda"])


def figures(results, loop):
    curves = [value for curve in loop.curves.values() for row in curve for value in row.values()]
    arrays = [array for result in results for name, array in result.arrays.items() if not name.startswith("outcome")]
    metrics = [value for result in results for value in result.metrics.values() if not isinstance(value, str)]
    return np.concatenate([curves, metrics, *map(np.ravel, arrays)])


def joining(loop):
    """Eager, but with one call of a module for all seeds, as in a graph. Training would amplify their rounding."""
    loop.replayer = lambda step: step
    return loop


def operations(compute, data, runs, eager_loop, tolerance=0.0):
    """Of each of the runs' steps, once their replay has given the results of the eager loop."""
    steps = []
    eager, replayed = (figures(compute(data, runs, loop), loop) for loop in (eager_loop, replaying(Loop(), steps)))
    np.testing.assert_allclose(replayed, eager, atol=tolerance, rtol=tolerance)
    assert all(step.calls > 5 and step.trace.waits == [] for step in steps)
    return [len(step.trace.operations) for step in steps]


def assert_fit_for_a_graph(compute, data, runs_of):
    few, many = (operations(compute, data, runs_of(range(seeds)), joining(Loop())) for seeds in (1, 3))
    assert few == many and 0 < max(many) <= MOST_OPERATIONS


def vib_pack(data, seeds, members, code=None, **design):
    design = {"task": "classify", "hidden": (16, 16), "bottleneck": 4, "steps": 12, "precision": "fp32"} | design
    starts = starts_of(code, data.train.x, seeds) if code else {}
    return [
        Run("", {}, "", Design(**design), dataclasses.replace(m, seed=seed), starts=(starts[seed],) if code else ())
        for seed in seeds
        for m in members
    ]


@pytest.mark.parametrize(
    "members, design",
    [
        (MEMBERS, {"precision": "auto", "objective": "squared", "train_samples": 2, "keep": "best"}),
        (MEMBERS[1:], {"hidden": ()}),
        (MEMBERS[:4], {"task": "regress"}),
        ([Member("vib_2d", 0.03, 0), Member("vib_2d", 0.3, 0)], {"task": "embed", "bottleneck": 2}),
        ([Member("vae", 1.0, 0)], {"task": "reconstruct"}),
        (
            [Member("vib_rate", 3.0, 0), Member("vib_rate", 9.0, 0)],
            {"steered": True, "prior": "class", "precision": "auto"},
        ),
        (MEMBERS[:1] * 2, {"prior": "learned", "betas": (0.001, 0.1), "steps": 30, "keep": "best"}),
        (MEMBERS[:1] * 2, {"encoder": "each", "bottleneck": 12, "betas": (0.001, 0.1), "steps": 30}),
        (MEMBERS, {"encoder": "conv", "code": CONVOLUTIONAL}),
    ],
)
def test_vib(digits, members, design):
    if design.get("task") == "regress":
        digits = with_numbers(digits)
    if design.get("encoder") == "each":
        columns = [{"name": name, "levels": range(width)} for name, width in (("a", 1), ("b", 60), ("c", 3))]
        splits = {name: Split((part := getattr(digits, name)).x.reshape(-1, 64), part.y) for name in SPLITS}
        digits = dataclasses.replace(digits, kind="table", encoding={"columns": columns}, **splits)
    assert_fit_for_a_graph(vib_runs.compute, digits, lambda s: vib_pack(digits, s, members, **design))


def with_numbers(data):
    splits = {name: getattr(data, name) for name in ("train", "val", "test")}
    numbers = {name: Split(split.x, (split.y / 3 - 1.5).astype(np.float32)) for name, split in splits.items()}
    return dataclasses.replace(data, classes=[], target={"mean": 0.0, "scale": 1.0}, **numbers)


FURTHER = [("digits", family, [0.1, 0.3], {}) for family in ("crop", "noise")] + [("digits", "known", [1, 5.3], {})]
FURTHER += [("digits", "augment", [0.1, 0.3], design) for design in ({"encoder": "conv"}, {"precision": "auto"})]
FURTHER += [("coloured", "learned", ["rgb supervised", "rgb semi"], {"generator_steps": 10, "precision": "auto"})]


@pytest.mark.parametrize("name, family, settings, design", CASES + FURTHER, ids=[case[1] for case in CASES + FURTHER])
def test_views(datasets, name, family, settings, design):  # noqa: F811
    design = design | {"final": True} | ({"generator_steps": 40} if "generator_steps" in design else {})

    def runs_of(seeds):
        return started(datasets[name], [run for seed in seeds for run in planned(family, settings, seed, **design)])

    assert_fit_for_a_graph(views_runs.compute, datasets[name], runs_of)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
def test_the_papers_ei_networks(digits, monkeypatch, activation):
    monkeypatch.setattr(ei_runs, "TRACKED", ())
    monkeypatch.setattr(ei_runs, "measure", lambda *arguments, **options: None)
    design = ei_settings.Design(hidden=(6, 6), activation=activation, steps=12, checkpoints=2)
    assert_fit_for_a_graph(
        ei_runs.compute, digits, lambda seeds: [Run("", {}, "", design, ei_settings.Member(s, True)) for s in seeds]
    )


@pytest.mark.parametrize("loss, optimiser", [("cross_entropy", "adam"), ("squared", "sgd")])
def test_ei_modules(digits, monkeypatch, loss, optimiser):
    monkeypatch.setattr("pipeline.ei.modules.steps_on", lambda *arguments: {})
    method = ei_settings.Method("own", True, loss, optimiser)
    design = ei_settings.Design(activation="own", hidden=(), steps=12, checkpoints=2, learning_rate=1e-3, method=method)

    def runs_of(seeds):
        starts = starts_of(CONVOLUTIONAL, digits.train.x, seeds, head=10)
        members = [ei_settings.Member(seed, shuffled) for seed in seeds for shuffled in (False, True)]
        return [Run("", {}, "", design, member, starts=(starts[member.seed],)) for member in members]

    assert_fit_for_a_graph(ei_runs.compute, digits, runs_of)


def test_the_ei_population(digits, monkeypatch):
    monkeypatch.setattr("pipeline.ei.population._measures", lambda network, *rest: {"sum": network[0].weight.sum()})
    breed = ei_settings.Breed(width=8, depth=2, learning_rate=0.01, weight_decay=0.1, steps=120, examples=500, bins=8)

    def runs_of(seeds):
        members = [ei_settings.Individual(data_share=0.5, label_noise=0.1, seed=seed) for seed in seeds]
        return [Run("", {}, "", breed, member) for member in members]

    assert_fit_for_a_graph(ei_runs.compute, digits, runs_of)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 40)])
@pytest.mark.parametrize("alike", [False, True])
def test_one_call_for_all_seeds_gives_the_features_and_gradients_of_one_for_each(shape, alike):
    x = torch.rand(3, 16, *shape, generator=torch.Generator().manual_seed(0))
    starts = starts_of(CONVOLUTIONAL, x[0].numpy(), range(3))
    x = x.repeat_interleave(2, 0) if alike else torch.cat([x, 1 - x])
    apart, joined = (Modules([starts[n // 2] for n in range(6)], x.device, 16, alike) for _ in range(2))
    assert steadied(joined, x.dtype) and (len(apart.spans), len(joined.spans)) == (3, 1)
    found = []
    for modules in (apart, joined):
        (features := modules(x)).sin().mean().backward()
        found.append([features, *(weight.grad for weight in modules.weights), *modules.buffers()])
    torch.testing.assert_close(*found)


class Changed(nn.Module):
    """A linear layer, whose features `change` alters in training."""

    def __init__(self, change):
        super().__init__()
        self.layer, self.change, self.calls = nn.Linear(64, 8), change, 0

    def forward(self, x):
        return self.change(self, self.layer(x.flatten(1))) if self.training else self.layer(x.flatten(1))


def changed(change):
    return lambda shape: Changed(change)


def warming_up(self, x):
    self.calls += 1
    return x if self.calls < 10 else 2 * x


def with_generator(shape):
    module = Changed(lambda self, x: 0 * x if self.random.random() < 0.01 else x)
    module.random = np.random.default_rng(0)
    return module


def hooked(shape):
    module, mask = Changed(lambda self, x: x), torch.rand(8)
    module.register_forward_hook(lambda module, inputs, output: output * mask)
    return module


STEADY = {function.__name__: function for function in (mlp, cnn, Transformer, Recurrent, Stacked, Odd, hooked)} | {
    "draws in a full batch": changed(lambda self, x: x * torch.rand(8) if len(x) > 10 else x),
    "fused dropout": changed(lambda self, x: torch.native_dropout(x, 0.3, True)[0]),
    "noise": changed(lambda self, x: x + torch.randn_like(x) * torch.rand(8)),
}
UNSTEADY = {
    "reads a count": unmappable,
    "reads a value": changed(lambda self, x: x / max(1, float(x.detach().max()))),
    "reads a list": changed(lambda self, x: x / max(x.detach().abs().flatten().tolist())),
    "masks": changed(lambda self, x: x - x[x > 0].mean()),
    "counts its calls": changed(warming_up),
    "draws in Python": changed(lambda self, x: 0 * x if random.random() < 0.01 else x),
    "draws in NumPy": changed(lambda self, x: 0 * x if np.random.random() < 0.01 else x),
    "draws by its values": changed(lambda self, x: x * torch.bernoulli(x.detach().sigmoid())),
    "has a generator": with_generator,
}


@pytest.mark.parametrize("name", [*STEADY, *UNSTEADY])
def test_own_modules_are_replayed_only_where_they_allow_it(digits, name):
    runs = vib_pack(digits, [0, 1], MEMBERS[::3], Code.parse((STEADY | UNSTEADY)[name]), encoder="own", batch=16)
    # A seed with one member is called without vmap.
    assert bool(operations(vib_runs.compute, digits, runs[:-1], Loop(), 1e-4)) == (name in STEADY)


def test_a_finished_pack_is_freed_without_the_collector(digits):
    runs = vib_pack(digits, [0], MEMBERS[::3], Code.parse(mlp), encoder="own")
    gc.collect()
    gc.disable()
    try:
        before = sum(type(found) is Modules for found in gc.get_objects())
        loop = Loop()
        loop.replayer = Traced
        vib_runs.compute(digits, runs, loop)
        assert loop.has_replayed and sum(type(found) is Modules for found in gc.get_objects()) == before
    finally:
        gc.enable()


def test_own_views_are_drawn_before_a_step_of_an_own_module(digits):
    def shaken(x, setting, generator):
        return x + random.random(), x.roll(int(torch.randint(3, (), generator=generator)), -1)

    design = {"family": "own", "encoder": "own", "steps": 10, "batch": 16, "pairs": 50, "precision": "fp32"}
    design = views_settings.Design(**design, final=True, custom=views_settings.Custom(Code.parse(shaken), (1,)))
    starts = starts_of(Code.parse(mlp), digits.train.x, [0, 1])
    runs = [Run("", {}, "", design, views_settings.Member(1, seed), starts=(starts[seed],)) for seed in starts]
    assert operations(views_runs.compute, digits, runs, Loop())


def test_a_replayed_pack_resumes_with_the_draws_that_were_due(digits, tmp_path):
    def interrupt(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    runs, file = vib_pack(digits, [0], MEMBERS[::3], Code.parse(mlp), encoder="own", steps=20), tmp_path / "pack.pt"
    with pytest.raises(KeyboardInterrupt):
        vib_runs.compute(digits, runs, replaying(Loop("cpu", file, 0.0, interrupt), []))
    resumed, unbroken = replaying(Loop("cpu", file), []), Loop()
    np.testing.assert_array_equal(
        *(figures(vib_runs.compute(digits, runs, loop), loop) for loop in (resumed, unbroken))
    )
    assert resumed.resumed


@pytest.mark.parametrize("shape", [(8, 100, 256, 256), (1, 1000, 1024, 64), (4, 30, 40, 50)])
def test_fast_products_are_still_fp32(shape):
    members, rows, inner, columns = shape
    first, second = torch.randn(members, rows, inner), torch.randn(members, inner, columns)
    before = torch.backends.mkldnn.matmul.fp32_precision
    with fast_fp32():
        found = first @ second
    assert (found - first.double() @ second.double()).abs().max() < 1e-5 * inner**0.5  # bf16 is off by 1e-2
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_two_devices_agree_only_where_their_intervals_meet():
    def claims(*ends):
        return [
            {"id": "vib-rate", "gaps": [{"what": n, "low": low, "high": high} for n, (low, high) in enumerate(ends)]}
        ]

    assert sorted(overlaps(claims((0, 2), (0, 1), (None, 1)), claims((1, 3), (2, 3), (0, 1)))) == [False, True]
