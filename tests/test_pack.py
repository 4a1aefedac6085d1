"""A pack's member equals the same network trained alone in plain torch.nn."""

import dataclasses
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from pipeline.ei.train import Networks, descend
from pipeline.pack.layers import finite_members
from pipeline.pack.loop import Loop
from pipeline.pack.random import NORMAL, UNIFORM, Batches, Draws, Seeds
from pipeline.vib.model import Model
from pipeline.vib.settings import Design, Member
from pipeline.vib.train import train
from pipeline.views import encoders
from pipeline.views import train as views_train
from pipeline.views.settings import Design as ViewsDesign
from pipeline.views.source import Feed

SCHEDULE = {"final_rate_share": 0.1, "momentum": 0.5, "second_momentum": 0.9, "initial_scale": 0.6}
DESIGN = Design(
    task="classify",
    hidden=(24,),
    bottleneck=6,
    learning_rate=1e-3,
    steps=21,
    batch=32,
    averaging=0.0,
    precision="fp32",
    **SCHEDULE,
)
MEMBERS = [
    Member("vib", 0.01, 0),
    Member("none", 0.0, 1),
    Member("weight_decay", 2.0, 2),
    Member("dropout", 0.3, 0),
    Member("label_smoothing", 0.2, 1),
    Member("confidence_penalty", 0.5, 2),
]


def twin(mlp, member=0):
    layers = []
    for packed in mlp.layers:
        layer = nn.Linear(*packed.weight.shape[1:])
        layer.load_state_dict({"weight": packed.weight[member].T, "bias": packed.bias[member, 0]})
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def assert_same_weights(first, second):
    for a, b in zip(first.parameters(), second.parameters(), strict=True):
        torch.testing.assert_close(a, b, atol=2e-5, rtol=0)


@pytest.mark.parametrize("index", range(len(MEMBERS)), ids=[member.method for member in MEMBERS])
@pytest.mark.parametrize("power, averaging", [(1, 0.0), (2, 0.6)])
def test_vib_member_equals_plain_torch(digits, index, power, averaging):
    member, design = (
        MEMBERS[index],
        dataclasses.replace(DESIGN, objective="squared" if power == 2 else "linear", averaging=averaging),
    )
    packed, seeds = train(digits, design, MEMBERS, Loop()), Seeds([member.seed])
    start = Model(digits, dataclasses.replace(DESIGN, initial_scale=1.0), [member], seeds)
    encoder, decoder = twin(start.encoder), twin(start.decoder)
    encoder.load_state_dict({name: 0.6 * weight for name, weight in encoder.state_dict().items()})
    weights = [*encoder.parameters(), *decoder.parameters()]
    averages = [weight.detach().clone() for weight in weights]
    strength = {member.method: member.strength}
    groups = [{"params": weights[::2], "weight_decay": strength.get("weight_decay", 0)}, {"params": weights[1::2]}]
    optimiser = torch.optim.AdamW(groups, 1e-3, betas=(0.5, 0.9), weight_decay=0)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.1 ** (1 / DESIGN.steps))
    x, y, batches = (
        torch.tensor(digits.train.x).flatten(1) * 2 - 1,
        torch.tensor(digits.train.y),
        Batches(seeds, 1200, 32),
    )
    for step in range(DESIGN.steps):
        rows = batches[step][0]
        hidden, dropped = encoder[:2](x[rows]), strength.get("dropout", 0)
        hidden = hidden * (Draws(seeds, UNIFORM, "dropout1", 32, 24)[step][0] >= dropped) / (1 - dropped)
        mean, raw = encoder[2](hidden).chunk(2, 1)
        posterior = torch.distributions.Normal(mean, F.softplus(raw - 5))
        logits = decoder(mean + posterior.scale * Draws(seeds, NORMAL, "z", 32, 6)[step][0] * (member.method == "vib"))
        rate = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum(1).mean()
        entropy = torch.distributions.Categorical(logits=logits).entropy().mean()
        loss = F.cross_entropy(logits, y[rows], label_smoothing=strength.get("label_smoothing", 0.0))
        optimiser.zero_grad()
        (loss + strength.get("vib", 0) * rate**power - strength.get("confidence_penalty", 0) * entropy).backward()
        optimiser.step()
        schedule.step()
        if step % 5 == 0:
            kept = min(averaging, step / (step + 9)) ** 5
            averages = [kept * average + (1 - kept) * weight.detach() for average, weight in zip(averages, weights)]
    found = [*twin(packed.encoder, index).parameters(), *twin(packed.decoder, index).parameters()]
    torch.testing.assert_close(found, averages, atol=2e-5, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_a_member_ignores_its_neighbours_and_their_nan(digits, precision):
    design = dataclasses.replace(DESIGN, precision=precision)
    alone = train(digits, design, MEMBERS[:1], Loop())
    packed = train(digits, design, [Member("vib", math.inf, 0), MEMBERS[3], MEMBERS[0]], Loop())
    assert finite_members(*packed.parameters()) == [False, True, True]
    assert_same_weights(twin(packed.encoder, 2), twin(alone.encoder))


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
def test_ei_member_equals_plain_torch(digits, activation):
    x, targets = torch.tensor(digits.train.x).flatten(1), F.one_hot(torch.tensor(digits.train.y)).float()
    packed, alone = (
        Networks(Seeds([3, 4]), [64, 6, 6, 10], activation),
        Networks(Seeds([4]), [64, 6, 6, 10], activation),
    )
    batches = Batches(Seeds([3, 4]), 1200, 10)
    batches.block_steps, batches.epochs = 120, 1
    for start, stop in ((0, 7), (7, 130)):  # across a checkpoint and an epoch
        descend(packed.stepper(0.01), x, targets.repeat(2, 1, 1), batches, start, stop)

    layers = [nn.Linear(*weight.shape[:0:-1], bias=False) for weight in alone.weights]
    for layer, weight in zip(layers, alone.weights):
        layer.weight.data = weight[0].clone()
    optimiser = torch.optim.SGD([layer.weight for layer in layers], 0.01)
    for step in range(130):
        output = x[batches[step][1]]
        for layer in layers:
            output = getattr(torch, activation)(layer(output))
        optimiser.zero_grad()
        F.mse_loss(output, targets[batches[step][1]], reduction="sum").backward()
        optimiser.step()
    for layer, weight, first in zip(layers, packed.weights, alone.weights):
        torch.testing.assert_close(weight[1], layer.weight, atol=2e-5, rtol=0)
        assert (weight[1] - first[0]).abs().max() > 1e-3


def test_views_member_equals_plain_torch():
    design = ViewsDesign(family="colour", precision="fp32", steps=15, hidden=16, code=8, learning_rate=1e-3)
    views = torch.randn(15, 2, 3, 40, 10, generator=torch.Generator().manual_seed(0))
    packed = encoders.Encoders(Seeds([5, 6, 7]), "encoder", [(10,), (10,)], design)
    f, g = (nn.Sequential(twin(body, 1), nn.ReLU(), nn.Linear(16, 8)) for body in packed.bodies)
    for plain, head in zip((f, g), packed.heads):
        plain[2].load_state_dict({"weight": head.weight[1].T, "bias": head.bias[1, 0]})
    meter = views_train.Meter(
        Seeds([5, 6, 7]), [(10,), (10,)], [16, 16], torch.tensor([0.5, 0.5])
    )  # it must change nothing
    feed = Feed(lambda step: views[step], lambda *pair: (*pair, torch.arange(40).expand(3, -1) % 2))
    views_train.train(packed, meter, feed, design, Loop())
    optimiser = torch.optim.Adam([*f.parameters(), *g.parameters()])
    for step, (first, second) in enumerate(views[:, :, 1]):
        optimiser.zero_grad()
        optimiser.param_groups[0]["lr"] = 1e-3 * min((step + 0.5) / 1.5, (14.5 - step) / 13.5)
        F.cross_entropy(F.normalize(f(first)) @ F.normalize(g(second)).T / 0.3, torch.arange(40)).backward()
        optimiser.step()
    assert_same_weights(twin(packed.bodies[0], 1), f[0])
    assert_same_weights(twin(packed.bodies[1], 1), g[0])


@given(st.integers(1, 300), st.integers(1, 64), st.integers(0, 10**6))
def test_an_epoch_repeats_no_row_and_follows_the_seed_alone(rows, size, seed):
    alone, packed = Batches(Seeds([seed]), rows, size), Batches(Seeds([seed + 1, seed]), rows, size)
    epoch = torch.cat([alone[step][0] for step in range(rows // alone.size)])
    assert len(epoch.unique()) == len(epoch) > rows - alone.size
    assert torch.equal(alone[10**5][0], packed[10**5][1])


@given(st.integers(1, 10**5), st.integers(0, 10**6))
def test_each_step_has_draws_of_its_own_which_follow_the_seed_alone(values, step):
    alone, packed = (Draws(Seeds(seeds), NORMAL, "z", values) for seeds in ([4], [3, 4, 4]))
    assert torch.equal(alone[step][0], packed[step][1]) and not torch.equal(*packed[step])
    assert not any(torch.equal(alone[step], alone[step + later]) for later in (1, alone.block_steps))


def test_a_resumed_pack_ends_exactly_as_an_unbroken_one(digits, tmp_path):
    def interrupt(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    design, file = dataclasses.replace(DESIGN, averaging=0.9), tmp_path / "pack.pt"
    with pytest.raises(KeyboardInterrupt):
        train(digits, design, MEMBERS, Loop("cpu", file, 0.0, interrupt))
    steps = []
    resumed, unbroken = Loop("cpu", file, 99.0, steps.append), Loop()
    for a, b in zip(*(train(digits, design, MEMBERS, loop).parameters() for loop in (resumed, unbroken))):
        assert torch.equal(a, b)
    assert len(steps) == 10 and resumed.curves[0] == unbroken.curves[0]

    file.write_bytes(file.read_bytes()[:1000])
    assert not Loop("cpu", file).resumed
