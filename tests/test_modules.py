"""The user's own modules: each member equals the same module trained alone in plain torch."""

import copy
import pickle
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F

from benchmarks.own_models import Recurrent, Transformer, cnn, mlp
from pipeline import ei, run_study, vib, views
from pipeline.deferred import Code
from pipeline.ei import runs as ei_runs
from pipeline.ei import settings as ei_settings
from pipeline.ei.running import layers_of
from pipeline.errors import UserError
from pipeline.pack.contents import contents
from pipeline.pack.loop import Loop
from pipeline.pack.modules import Modules, copy_of, tensors_of
from pipeline.pack.random import NORMAL, UNIFORM, Batches, Draws, Seeds, draw_seed, generator
from pipeline.pack.start import starts_of
from pipeline.run import Finished, Run
from pipeline.sweep.shipping import sent
from pipeline.vib.model import Model
from pipeline.vib.settings import Design, Member
from pipeline.vib.train import train
from pipeline.views import augment
from pipeline.views import runs as views_runs
from pipeline.views import settings as views_settings
from pipeline.views.chance import Chance
from pipeline.views.encoders import Encoders
from pipeline.views.train import learning_rate

DIGITS = load_digits()
X, Y = DIGITS.images[:600], DIGITS.target[:600]
NO_POPULATION = {"enabled": False}
ONLY = {"seeds": [0], "betas": [0.01], "baselines": {}, "betas_2d": [], "betas_vae": [], "classical": [], "steps": 5}
ONLY |= {"attacks": {"epsilons": []}}


class Odd(nn.Module):
    """Frozen, shared, unused, normed and complex weights, a mask of infinities, and a buffer that it assigns."""

    def __init__(self, shape):
        super().__init__()
        self.frozen = nn.Sequential(nn.Flatten(), nn.Linear(64, 12), nn.BatchNorm1d(12)).requires_grad_(False).eval()
        self.twice, self.tied, self.unused = nn.Linear(12, 12), nn.Linear(12, 12), nn.Linear(2, 2)
        self.tied.weight = self.twice.weight
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(12, 12))
        self.offset, self.spectrum = torch.randn(12), nn.Parameter(torch.randn(4, dtype=torch.cfloat))
        self.register_buffer("mask", torch.tensor([-torch.inf] + [0.0] * 11), persistent=False)
        self.register_buffer("level", torch.zeros(12))

    def forward(self, x):
        x = 5 * self.frozen(x) + self.offset
        x = x + self.normed(self.tied(self.twice(self.twice(x).tanh()).tanh()))
        x = x + (torch.fft.rfft(x.float())[:, 1:5] * self.spectrum).real.mean(1, keepdim=True) / 10
        if self.training:
            self.level = 0.9 * self.level + 0.1 * x.mean(0).detach()
        return x - self.level + (x + self.mask).softmax(1)


class Stacked(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.lstm = nn.LSTM(8, 6, 2, batch_first=True, dropout=0.2, bidirectional=True)

    def forward(self, x):
        outputs, (last, cells) = self.lstm(x[:, 0])
        return torch.cat([outputs[:, 2], last[-1], cells[0]], 1)


def unmappable(shape):
    return nn.Sequential(nn.BatchNorm2d(1, momentum=None), mlp(shape))


def bare(function):
    """Adam turns the rounding noise in a gradient that is exactly 0 into whole steps, so such biases are frozen."""

    def build(shape):
        module = function(shape)
        for name, weight in module.named_parameters():
            if name.endswith("in_proj_bias") or (function is cnn and name in ("0.bias", "3.bias")):
                weight.requires_grad_(False)
        return module

    return build


FUNCTIONS = [cnn, Transformer, Recurrent, Stacked, Odd, unmappable]
every_module = pytest.mark.parametrize("function", FUNCTIONS, ids=[function.__name__ for function in FUNCTIONS])


def started(function, digits, **options):
    return starts_of(Code.parse(bare(function)), digits.train.x, [0, 1], **options)


def seed_call(seed, number):
    torch.manual_seed(draw_seed(seed, "module", number))


def linear_twin(packed, member):
    layer = nn.Linear(*packed.weight.shape[1:])
    layer.load_state_dict({"weight": packed.weight[member].T, "bias": packed.bias[member, 0]})
    return layer


def assert_same_state(found, plain):
    assert found
    for name, tensor in found.items():
        torch.testing.assert_close(torch.as_tensor(tensor), plain[name].detach(), atol=1e-4, rtol=1e-4, msg=name)


@every_module
def test_a_vib_member_equals_its_module_trained_alone(digits, function):
    members = [Member("vib", 0.01, 0), Member("dropout", 0.3, 0), Member("weight_decay", 2.0, 1), Member("vib", 0.1, 1)]
    design = Design(task="classify", encoder="own", bottleneck=4, steps=11, batch=16, precision="fp32", averaging=0.6)
    by_seed = started(function, digits)
    starts = [by_seed[member.seed] for member in members]
    assert starts[0].profile.vmaps == (function is not unmappable)
    packed = train(digits, design, members, Loop(), starts)
    x, y = torch.tensor(digits.train.x), torch.tensor(digits.train.y)
    for index, (member, start) in enumerate(zip(members, starts)):
        seeds, strength = Seeds([member.seed]), {member.method: member.strength}
        first, body = Model(digits, design, [member], seeds, [start]), copy_of(start.module)
        model = nn.ModuleList([body, linear_twin(first.encoder.layers[0], 0), linear_twin(first.decoder.layers[0], 0)])
        groups = [
            {"params": [w for w in model.parameters() if w.ndim > 1], "weight_decay": strength.get("weight_decay", 0)},
            {"params": [w for w in model.parameters() if w.ndim < 2], "weight_decay": 0},
        ]
        optimiser, average = torch.optim.AdamW(groups, betas=(0.9, 0.99)), copy.deepcopy(tensors_of(body))
        for step in range(design.steps):
            rows = Batches(seeds, len(x), 16)[step][0]
            seed_call(member.seed, step + 1)
            features, dropped = body(x[rows]), strength.get("dropout", 0)
            features = (
                features * (Draws(seeds, UNIFORM, "dropout0", *features.shape)[step][0] >= dropped) / (1 - dropped)
            )
            mean, raw = model[1](features).chunk(2, 1)
            posterior = torch.distributions.Normal(mean, F.softplus(raw - 5))
            z = mean + posterior.scale * Draws(seeds, NORMAL, "z", 16, 4)[step][0] * (member.method == "vib")
            rate = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum(1).mean()
            optimiser.zero_grad()
            (F.cross_entropy(model[2](z), y[rows]) + strength.get("vib", 0) * rate).backward()
            for group in optimiser.param_groups:
                group["lr"] = 0.002 * 0.2 ** (step / design.steps)
            optimiser.step()
            if step % 5 == 0:
                kept = min(0.6, step / (step + 9)) ** 5
                for name, now in tensors_of(body).items():
                    average[name] = (
                        now.clone()
                        if name == "mask" or not now.is_floating_point()
                        else kept * average[name] + (1 - kept) * now
                    )
        assert_same_state(packed.body.member(index), average)


@every_module
def test_a_views_member_equals_its_module_trained_alone(digits, function):
    design = views_settings.Design(
        family="augment", encoder="own", precision="fp32", final=True, steps=6, batch=16, learning_rate=2e-3, pairs=50
    )
    starts, members = started(function, digits), [(0.1, 0), (0.3, 1), (0.2, 1)]
    runs = [Run("", {}, "", design, views_settings.Member(*member), starts=(starts[member[1]],)) for member in members]
    found = views_runs.compute(digits, runs, Loop())[2].arrays
    body, seeds, x = copy_of(starts[1].module), Seeds([1]), torch.tensor(digits.train.x)
    head = linear_twin(Encoders(seeds, "encoder", [()], design, 0, [(body, starts[1].profile.features)]).heads[0], 0)
    optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()])
    for step in range(design.steps):
        batch, codes = x[Batches(seeds, len(x), 16)[step]], []
        uniform, normal = Draws(seeds, UNIFORM, "views uniform", 16, 14), Draws(seeds, NORMAL, "views normal", 16, 128)
        for side, chance in enumerate(Chance(uniform[step], normal[step]).halves()):
            (view,) = augment.augment(batch, torch.tensor(0.2), chance)
            seed_call(1, 2 * step + side + 1)
            codes.append(F.normalize(head(body(view))))
        optimiser.zero_grad()
        F.cross_entropy(codes[0] @ codes[1].T / 0.3, torch.arange(16)).backward()
        optimiser.param_groups[0]["lr"] = learning_rate(design, step)
        optimiser.step()
    prefix = "encoders.firsts.0.module."
    assert_same_state({n.removeprefix(prefix): a for n, a in found.items() if n.startswith(prefix)}, tensors_of(body))


@pytest.mark.parametrize("function, optimiser", [(cnn, "adam"), (Transformer, "adam"), (Recurrent, "sgd")])
def test_an_ei_member_equals_its_module_trained_alone(digits, monkeypatch, function, optimiser):
    monkeypatch.setattr("pipeline.ei.modules.steps_on", lambda *arguments: {})
    method = ei_settings.Method("own", True, "cross_entropy", optimiser)
    design = ei_settings.Design(activation="own", hidden=(), steps=8, checkpoints=2, learning_rate=2e-3, method=method)
    start = started(function, digits, head=10)[1]
    runs = [Run("", {}, "", design, ei_settings.Member(1, shuffled), starts=(start,)) for shuffled in (True, False)]
    network, x, y = copy_of(start.module), torch.tensor(digits.train.x), torch.tensor(digits.train.y)
    plain = (torch.optim.Adam if optimiser == "adam" else torch.optim.SGD)(network.parameters(), 2e-3)
    for step in range(8):
        rows = Batches(Seeds([1]), len(x), 50)[step][0]
        seed_call(1, step + 1)
        plain.zero_grad()
        F.cross_entropy(network(x[rows]), y[rows], reduction="mean" if optimiser == "adam" else "sum").backward()
        plain.step()
    result = ei_runs.compute(digits, runs, Loop())[1]
    assert_same_state(Finished("", runs[1], result, lambda: result.arrays).arrays(), tensors_of(network))


def test_a_resumed_pack_of_modules_ends_exactly_as_an_unbroken_one(digits, tmp_path):
    def interrupt(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    design = Design(task="classify", encoder="own", keep="best", steps=30, precision="auto")
    members, starts = [Member("vib", 0.01, 0), Member("vib", 0.1, 0)], [started(cnn, digits)[0]] * 2
    with pytest.raises(KeyboardInterrupt):
        train(digits, design, members, Loop("cpu", tmp_path / "pack", 0.0, interrupt), starts)
    resumed = Loop("cpu", tmp_path / "pack")
    ends = [tensors_of(train(digits, design, members, loop, starts)) for loop in (resumed, Loop())]
    assert resumed.resumed and all(torch.equal(tensor, ends[1][name]) for name, tensor in ends[0].items())


@every_module
def test_a_module_survives_being_sent_and_its_memory_is_no_guess(digits, function):
    start, x = started(function, digits)[0], torch.tensor(digits.train.x[:200])
    twins = [Modules([each], torch.device("cpu"), 200) for each in (start, pickle.loads(sent(start)))]
    held = {}

    def keep(tensor):
        held[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        features = twins[0](x[None])
    assert torch.equal(features, twins[1](x[None]))
    assert sum(held.values()) < start.profile.memory(200) < 12 * sum(held.values())


def saved(result, tmp_path, name="model.safetensors"):
    (tmp_path / name).write_bytes(result.files[name])
    return tmp_path / name


@pytest.mark.parametrize("function", [Odd, cnn, "conv"])
def test_every_baseline_and_attack_runs_and_the_saved_model_is_the_scored_one(tmp_path, function):
    baselines = {name: [0.1] for name in ("weight_decay", "dropout", "label_smoothing", "confidence_penalty")}
    more = {"baselines": baselines, "betas_2d": [0.1], "betas_vae": [1], "attacks": {"epsilons": [0.5], "steps": 4}}
    result = run_study("vib", X, Y, encoder=function, learning_rate=0.01, hidden=[16], **ONLY | more | {"steps": 120})
    attacked = result.tables["robustness"].groupby("epsilon")["accuracy"]
    assert attacked.min()[0] > 0.5 and attacked.max()[0.5] < 0.2 and not result.tables["runs"]["diverged"].any()
    given = {} if function == "conv" else {"encoder": function}
    model = vib.load(saved(result, tmp_path), **given)
    wrong = sum(
        result.table.iloc[0][f"{split}_error_mean_z"] * n for split, n in (("train", 360), ("val", 120), ("test", 120))
    )
    assert (model.predict(X) != Y.astype(str)).sum() == round(wrong)
    if given:
        with pytest.raises(UserError, match=r"load\(path, encoder="):
            vib.load(tmp_path / "model.safetensors")
        with pytest.raises(UserError, match="builds another module"):
            vib.load(tmp_path / "model.safetensors", mlp)


def test_saved_views_and_networks_of_own_modules_open_and_unreadable_views_are_named(tmp_path):
    families = {"augment": [0.2], "patch": [0.1]}
    result = run_study("views", X, Y, encoder=Odd, families=families, steps=20, final_factor=1, seeds=[0])
    assert result.tables["left_out"].to_numpy().tolist() == [["patch", "an encoder that reads views of another shape"]]
    model = views.load(saved(result, tmp_path), encoder=Odd)
    np.testing.assert_allclose(model.encode(X), model.modules_of_sides[0](model.prepare(X)).detach(), atol=1e-6)

    networks = {"mine": {"model": cnn, "steps": 150}, "gelu": {"data": "own", "activations": ["gelu"], "hidden": [5]}}
    networks = {name: network | {"checkpoints": 1} for name, network in networks.items()}
    result = run_study("ei", X, Y, networks=networks, population=NO_POPULATION, seeds=[0], tolerance=0.2)
    assert result.table["learned"].all() and result.table["ei_parts"].notna().all()
    logits = result.table.groupby("network").last()
    assert (logits["ixt_upper"] > logits["ity"]).all() and (logits["ity"] > 1.5).all()
    opened = ei.load(saved(result, tmp_path, "networks.safetensors"), {"mine": cnn})
    for network in opened.values():
        assert (network(torch.tensor(X[:, None] / 16).float()).argmax(1).numpy() == Y).mean() > 0.7


def test_two_nameless_networks_of_one_design_share_no_pack():
    first, second = (lambda shape: mlp(shape)), (lambda shape: nn.Flatten())
    networks = {name: {"model": model, "steps": 2, "checkpoints": 1} for name, model in (("a", first), ("b", second))}
    table = run_study("ei", X, Y, networks=networks, population=NO_POPULATION, seeds=[0], tolerance=0.5).table
    assert table.groupby("network")["layer"].max().to_dict() == {"a": 3, "b": 1}


def test_layers_are_found_inside_attention_and_recurrent_modules_and_a_batch_norm_is_folded():
    x = torch.rand(64, 1, 8, 8, generator=generator(0, "x"))
    found = {row["name"]: row["follows"] for row in layers_of(Transformer((1, 8, 8)).eval(), x)}
    assert list(found) == [
        "embed",
        *(f"layer.{n}" for n in ("self_attn.in_proj", "self_attn.out_proj", "linear1", "linear2")),
    ]
    assert found["layer.linear1"] == "relu" and len(layers_of(Stacked(()).eval(), x)) == 4

    torch.manual_seed(0)
    normed = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.ReLU(inplace=True))
    normed(3 * x)
    fused = nn.Sequential(nn.utils.fuse_conv_bn_eval(*normed.eval()[:2]), nn.ReLU())
    first, second = (ei.measure_model(network, x)["ei_parts"][0] for network in (normed, fused))
    assert first == pytest.approx(second, abs=1e-4)


def test_code_classes_and_starting_weights_are_in_the_key(tmp_path, capsys):
    def computed(encoder):
        run_study("vib", X, Y, encoder=encoder, folder=tmp_path, **ONLY)
        return int(re.search(r"(\d+) to compute", capsys.readouterr().out)[1])

    def defined(gain):
        source = f"""
class Net(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layer = nn.Linear(64, 2)
        self.layer.bias.data = torch.tensor(np.load(PATH))
    def forward(self, x):
        return {gain} * self.layer(x.flatten(1))"""
        exec(
            source, names := {"nn": nn, "np": np, "torch": torch, "PATH": tmp_path / "bias.npy", "__name__": "__main__"}
        )
        return names["Net"]

    np.save(tmp_path / "bias.npy", np.zeros(2, np.float32))
    assert [computed(defined(gain)) for gain in (1, 1, 2)] == [1, 0, 1]
    np.save(tmp_path / "bias.npy", np.ones(2, np.float32))
    assert computed(defined(1)) == 1
    module = Recurrent((1, 8, 8))
    before = copy.deepcopy(module.state_dict())
    assert [computed(module) for _ in range(2)] == [1, 0]
    assert all(torch.equal(weight, before[name]) for name, weight in module.state_dict().items())


@pytest.mark.parametrize(
    "hold", [np.asarray, torch.tensor, lambda gain: {"gain": [gain]}, lambda gain: SimpleNamespace(gain=gain)]
)
def test_whatever_a_module_holds_is_in_its_digest(hold):
    def digest(gain):
        module = nn.Linear(2, 2, device="meta").to_empty(device="cpu")
        nn.init.ones_(module.weight), nn.init.ones_(module.bias)
        module._held = hold(gain)
        return contents(module)

    assert digest(1.0) == digest(1.0) != digest(2.0)


def test_a_saved_model_refuses_a_module_that_differs_beyond_its_weights(tmp_path):
    def squeezing(shape, last=nn.ReLU):
        return nn.Sequential(nn.Conv2d(1, 4, 8), last(), Squeeze())

    path = saved(run_study("vib", X, Y, encoder=squeezing, **ONLY), tmp_path)
    assert vib.load(path, squeezing).predict(X[:1]) == vib.load(path, squeezing).predict(X)[:1]
    with pytest.raises(UserError, match="gives other features"):
        vib.load(path, lambda shape: squeezing(shape, nn.Sigmoid))


@pytest.mark.parametrize("head", [0, 3])
@pytest.mark.parametrize("frozen", [True, False])
def test_a_module_in_eval_mode_stays_in_it_only_if_it_is_frozen(digits, frozen, head):
    code = Code.parse(lambda shape: nn.Sequential(nn.BatchNorm2d(1), nn.Flatten()).eval().requires_grad_(not frozen))
    pack = Modules([starts_of(code, digits.train.x, [0], head=head)[0]], torch.device("cpu"), 9)
    pack(torch.ones(1, 9, 1, 8, 8))
    assert [bool(mean.any()) for name, mean in pack.member(0).items() if "running_mean" in name] == [not frozen]


class Squeeze(nn.Module):
    def forward(self, x):
        return x.squeeze()


def unseeded(shape):
    layer = nn.Linear(64, 2)
    layer.bias.data = torch.tensor(np.random.default_rng().normal(size=2))
    return nn.Sequential(nn.Flatten(), layer)


class Broken(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layer = nn.Linear(5, 3)

    def forward(self, x):
        return self.layer(x.flatten(1))


class TimeFirst(Recurrent):
    def __init__(self, shape):
        super().__init__(shape)
        self.gru.batch_first = False


@pytest.mark.parametrize(
    "encoder, cause",
    [
        (Broken, r"test_modules.py, line \d+: return self.layer\(x.flatten\(1\)\)\nRuntimeError: .*mat1 and mat2"),
        (lambda shape: 1 / 0, r"given the shape \(1, 8, 8\), failed in test_modules.py.*\nZeroDivisionError"),
        (lambda shape: nn.Linear(5, 3), r"\(test_modules.py, line \d+\), on a batch of \(7, 1, 8, 8\), failed"),
        (
            lambda shape: nn.Conv2d(1, 2, 3),
            r"must give a tensor of \(batch, features\), but gives the shape \(7, 2, 6, 6",
        ),
        (lambda shape: None, "must return a torch.nn.Module, not a NoneType"),
        (TimeFirst, "batch_first=True"),
        (unseeded, "another module each time"),
        (lambda shape: nn.Sequential(nn.Conv2d(1, 4, 8), Squeeze(), nn.BatchNorm1d(4)), "on one example or a few"),
        ("/elsewhere/models.py:cnn", "inside the working folder"),
        ("cnn", "one of: auto, mlp, conv, or must be file.py:function"),
    ],
)
def test_a_wrong_module_stops_the_run_before_training_with_its_cause(encoder, cause, capsys):
    with pytest.raises(UserError, match=cause):
        run_study("vib", X, Y, encoder=encoder, **ONLY)
    assert "to compute" not in capsys.readouterr().out


def test_a_module_that_blocks_gradients_is_not_attacked():
    class Detached(nn.Flatten):
        def forward(self, x):
            return super().forward(x).detach()

    result = run_study(
        "vib", X, Y, encoder=lambda shape: Detached(), **ONLY | {"attacks": {}, "baselines": {"none": [0]}}
    )
    assert result.tables["robustness"].empty and not any("robust" in claim["id"] for claim in result.claims)


def test_own_series_get_convolutions_and_no_hidden_layer_gives_a_linear_head(tmp_path):
    random = np.random.default_rng(0)
    y = random.integers(2, size=400)
    x = np.sin((0.5 + y[:, None, None]) * np.arange(40) + random.uniform(0, 7, (400, 2, 1)))  # no plane parts these
    options = ONLY | {"steps": 150, "classical": ["linear"]}
    result, linear = run_study("vib", x, y, **options), run_study("vib", x, y, hidden=[], **options)
    assert result.table["test_error"].max() < 0.03 and linear.table["test_error"].min() > 0.25
    assert result.tables["classical"]["inputs"].item() == "summary"
    model = vib.load(saved(linear, tmp_path))
    assert model.module is None and not len(model.body) and vib.load(saved(result, tmp_path)).module is not None


@pytest.mark.parametrize("study", ["vib", "views", "ei"])
def test_large_images_stay_in_eight_bits_through_every_study(tmp_path, study):
    x, y = np.kron(X[:60], np.ones((9, 12))).astype(np.uint8) * 15, Y[:60] % 2
    options = {
        "vib": ONLY
        | {"batch": 8, "betas_vae": [1], "classical": ["linear"], "attacks": {"epsilons": [0.1], "steps": 1}},
        "views": {"seeds": [0], "steps": 2, "batch": 8, "final_factor": 1, "families": {"crop": [0.1], "known": [1]}},
        "ei": {"seeds": [0], "tolerance": 0.5, "networks": {"own": {"data": "own", "steps": 2, "checkpoints": 1}}},
    }
    options["ei"]["population"] = NO_POPULATION
    result = run_study(study, x, y, data={"side": 96}, **options[study])
    assert not result.tables["runs"]["diverged"].any()
    if study != "ei":
        model = {"vib": vib, "views": views}[study].load(saved(result, tmp_path))
        assert model.about["encoding"]["held_as"] == "uint8" and len(model.encode(x)) == 60
