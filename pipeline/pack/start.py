"""A `torch.nn` module as a run starts with it: built from its seed, checked, and with its costs measured."""

import copy
import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.data.pixels import floats
from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.fingerprint import digest
from pipeline.pack.contents import contents
from pipeline.pack.modules import Modules, Order, Profile, Start, copy_of, has_trained_weights
from pipeline.pack.random import draw_seed, generator, seeded_globals
from pipeline.user_code import fingerprint_of, users_errors

RESPONSE_VALUES = 64
TRIED_EXAMPLES = 7  # no likely number of features, so that swapped axes show


def built(code: Code, example: Tensor | list[str], seed: int, purpose: str = "start") -> nn.Module:
    """The function's module for a batch like `example`, on the CPU and in fp32. A module in its place is copied."""
    shape = tuple(np.shape(example))[1:]
    with seeded_globals(draw_seed(seed, purpose)), torch.device("cpu"):
        with users_errors(f"{code}, given the shape {shape},"):
            function = code.load()
            module = function if isinstance(function, nn.Module) else function(shape)
        if not isinstance(module, nn.Module):
            raise UserError(f"{_defined(code)} must return a torch.nn.Module, not a {type(module).__name__}")
        if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
            raise UserError(f"{_defined(code)}: a TorchScript module cannot be trained here. Return the plain one")
        module = copy_of(module).cpu().float()  # a function may return the same module every time
        with _failures(code, example), _evaluating(module):
            features = module(copy.deepcopy(example))  # which also makes the weights of lazy layers
    if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == len(example)):
        found = f"the shape {tuple(features.shape)}" if isinstance(features, Tensor) else f"a {type(features).__name__}"
        raise UserError(
            f"{_defined(code)}: the module must give a tensor of (batch, features), but gives {found} for a batch of "
            f"{tuple(np.shape(example))}. Flatten, pool or pick its output"
        )
    if not (features.is_floating_point() and features.isfinite().all()):
        raise UserError(f"{_defined(code)}: the module's features must be finite floats, and are not")
    return module


def starts_of(
    code: Code, x: np.ndarray, seeds: Sequence[int], purpose: str = "start", head: int = 0
) -> dict[int, Start]:
    """By seed, for examples like `x`. A `head` adds a linear layer with that many outputs."""
    example = floats(torch.tensor(x[:TRIED_EXAMPLES]))
    order, profile = Order(x.shape[1:], purpose, head), None
    kind = digest([str(code), fingerprint_of(code), vars(order)])
    starts: dict[int, Start] = {}
    with warnings.catch_warnings(action="ignore"):
        for seed in seeds:
            module = built(code, example, seed, purpose)
            if not starts:
                _check_repeatable(code, order, module, built(code, example, seed, purpose))
            if head:
                module = with_head(module, example, head, seed)
            profile = profile or _profile(code, module, example)
            starts[seed] = Start(str(code), seed, order, module, kind, contents(module), profile)
    return starts


def _check_repeatable(code: Code, order: Order, first: nn.Module, second: nn.Module) -> None:
    if not is_alike(response(first, order), response(second, order)):
        raise UserError(
            f"{_defined(code)} builds another module each time, so no run would follow from its seed. Draw from the "
            "global generators of torch or NumPy, or seed your own"
        )


def response(module: nn.Module, order: Order) -> Tensor:
    """Some of its features on a fixed input, by which two modules can be told apart."""
    x = torch.rand(3, *order.shape, generator=generator(0, "response"))
    with seeded_globals(0), _evaluating(module), users_errors("your module"):
        features = module(x).flatten().nan_to_num()
    return features[:: math.ceil(len(features) / RESPONSE_VALUES)]


def is_alike(first: Tensor, second: Tensor) -> bool:
    """Up to the rounding of another machine."""
    return first.shape == second.shape and bool((first - second).abs().max() <= 1e-3 * first.abs().max())


def with_head(body: nn.Module, example: Tensor, outputs: int, seed: int) -> nn.Module:
    with seeded_globals(draw_seed(seed, "head")), _evaluating(body):
        network = nn.Sequential()
        network.body, network.head = body, nn.Linear(body(example.clone()).shape[1], outputs)
    return network.train() if not body.training and has_trained_weights(body) else network


def _profile(code: Code, module: nn.Module, example: Tensor) -> Profile:
    with users_errors(f"the module of {_defined(code)}, on one example or a few,"):
        features = _check_independence(code, copy_of(module).eval(), example)
    profile = Profile(features, *_sizes(module), differentiable=_is_differentiable(module, example))
    tried = Start(str(code), 0, Order(example.shape[1:]), module, "", "", profile)
    with _failures(code, example):
        with _Kept.counting(module) as kept:
            expected = _trial_step(tried, example, members=1)
        profile = replace(profile, example_bytes=kept.total // len(example), operations=kept.tensors)

    def agrees(profile: Profile, dtype: torch.dtype) -> bool:
        """In each way that a pack may call it. Whatever a faster way lacks, the plain one serves."""
        with suppress(Exception):
            ways = ((1, False), (2, False), (2, True))
            steps = [_trial_step(replace(tried, profile=profile), example.to(dtype), *way) for way in ways]
            if dtype != torch.float32:
                return all(bool(part.isfinite().all()) for found in steps for part in found)
            pairs = (pair for found in steps for pair in zip(found, expected, strict=True))
            return all(torch.allclose(a, b, rtol=1e-3, atol=1e-4) for a, b in pairs)
        return False

    if agrees(mapped := replace(profile, vmaps=True), torch.float32):
        profile = mapped
    return replace(profile, autocasts=agrees(replace(profile, autocasts=True), torch.bfloat16))


def _is_differentiable(module: nn.Module, example: Tensor) -> bool:
    point = example.clone().requires_grad_()
    with suppress(RuntimeError), torch.enable_grad(), seeded_globals(0):
        return bool(torch.autograd.grad(copy_of(module).eval()(point.clone()).square().sum(), point)[0].any())
    return False


def _sizes(module: nn.Module) -> tuple[int, int]:
    """The bytes that training may change, and those that are frozen."""
    changing = [*(weight for weight in module.parameters() if weight.requires_grad), *module.buffers()]
    frozen = [weight for weight in module.parameters() if not weight.requires_grad]
    return sum(tensor.nbytes for tensor in changing), sum(tensor.nbytes for tensor in frozen)


def _trial_step(start: Start, example: Tensor, members: int, alike: bool = False) -> list[Tensor]:
    """The last member's features in training and after it, and its gradients."""
    pack, x = Modules([start] * members, torch.device("cpu"), 1, alike), example.expand(members, *example.shape)
    with torch.enable_grad():
        features = pack(x)
        if features.requires_grad:
            mix = torch.randn(features.shape[1:], generator=generator(0, "trial"))
            (features * mix).mean((1, 2)).sum().backward()
    gradients = [weight.grad[-1] for weight in pack.parameters() if weight.grad is not None]
    with torch.no_grad():
        return [features[-1].detach(), pack.eval()(x)[-1], *gradients]


def _check_independence(code: Code, module: nn.Module, example: Tensor) -> int:
    """Returns the number of features."""

    @torch.no_grad()
    def features(x: Tensor) -> Tensor:
        with seeded_globals(0):
            return module(x)

    changed = example.clone()
    changed[len(example) // 2] = 1 - changed[len(example) // 2]
    before, after = features(example.clone()), features(changed)
    moved = ~torch.isclose(before, after, rtol=1e-4, atol=1e-6).all(1)
    moved[len(example) // 2] = False
    by_batch = any(getattr(part, "track_running_stats", True) is False for part in module.modules())
    if not by_batch:
        features(example[:1].clone())  # as `predict` and the end of a split may ask
    if moved.any() and not by_batch:
        raise UserError(
            f"{_defined(code)}: in eval mode, one example changes the features of others in its batch. Does a "
            "recurrent or attention layer lack batch_first=True?"
        )
    return before.shape[1]


@dataclass
class _Kept:
    """What a training step holds for its backward pass, beside the weights."""

    total: int = 0
    tensors: int = 0

    @classmethod
    @contextmanager
    def counting(cls, module: nn.Module) -> Iterator["_Kept"]:
        kept, storages, largest = cls(), {}, [0]
        weights = {tuple(sorted(weight.shape)) for weight in module.parameters()}

        def keep(tensor: Tensor) -> Tensor:
            kept.tensors += 1
            if tuple(sorted(tensor.shape)) not in weights:
                storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        def see(part: nn.Module, inputs: tuple, output: object) -> None:
            largest[0] = max(largest[0], getattr(output, "nbytes", 0))

        with (
            torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
            nn.modules.module.register_module_forward_hook(see),
        ):
            yield kept
        kept.total = sum(storages.values()) + 3 * largest[0]  # a layer's input, output and gradient come on top


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    with torch.no_grad():
        yield
    for part, mode in modes:
        part.training = mode


@contextmanager
def _failures(code: Code, example: Tensor | list[str]) -> Iterator[None]:
    with users_errors(f"the module of {_defined(code)}, on a batch of {tuple(np.shape(example))},"):
        yield


def _defined(code: Code) -> str:
    """Its name and place. A plain `nn.Sequential` fails in no line of the user's."""
    function: Callable = code.load()
    with suppress(TypeError, OSError):
        return f"{code} ({Path(inspect.getfile(function)).name}, line {inspect.getsourcelines(function)[1]})"
    return str(code)
