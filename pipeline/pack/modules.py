"""Any `torch.nn` modules as the members of a pack: (members, batch, ...) -> (members, batch, features).

Their trained weights and their buffers are stacked, as those of packed layers are. Each seed keeps one module of its
own, with the frozen weights, which is called with a member's share of the stacks. Small modules take all members of
a seed in one call, through `vmap`. Those draw the same dropout masks, as each would alone.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from pipeline.pack.mappable import mapping
from pipeline.pack.random import draw_seed, seeded_globals

# Of an operation's tensors, up to which calling it costs more than its work, so that vmap pays.
MAPPED_BYTES = {"cpu": 200_000, "cuda": 20_000_000}
EVALUATED_BYTES = 2**25  # of one call in eval mode
WEIGHT_COPIES = 7  # its own, two of its gradient, Adam's two, and a running average with its best state
MAPPED_COPIES = 2  # of the activations, as vmap reorders them for grouped kernels
OPERATION_SECONDS, BYTE_SECONDS = 3e-5, 1e-9  # rough costs on one core, by which packs are balanced


@dataclass(frozen=True)
class Profile:
    """What a trial step on a few examples showed."""

    features: int
    weight_bytes: int
    frozen_bytes: int
    example_bytes: int = 0  # that a training step holds for each example
    operations: int = 0  # tensors that it keeps for the backward pass
    vmaps: bool = False  # it gives the same features and gradients under vmap
    autocasts: bool = False
    differentiable: bool = True  # by its input, in eval mode

    def maps(self, batch: int, device: str = "cpu") -> bool:
        return self.vmaps and self._step_bytes(batch) <= MAPPED_BYTES[device] * self.operations

    def memory(self, batch: int) -> float:
        held = (MAPPED_COPIES if self.maps(batch) else 1) * batch * self.example_bytes
        return WEIGHT_COPIES * self.weight_bytes + 3 * self.frozen_bytes + held

    def seconds(self, batch: int) -> tuple[float, float]:
        """Of a step: for each member, and for a pack."""
        calls, work = OPERATION_SECONDS * self.operations, BYTE_SECONDS * self._step_bytes(batch)
        return (work, 3 * calls) if self.maps(batch) else (work + calls, 0.0)

    def _step_bytes(self, batch: int) -> int:
        return self.weight_bytes + batch * self.example_bytes


@dataclass(frozen=True)
class Order:
    """What a function's module is built for."""

    shape: tuple[int, ...]  # of one example
    purpose: str = "start"  # which tells apart the modules of one seed
    head: int = 0  # outputs of a linear layer that is added, if any


@dataclass(frozen=True, eq=False)
class Start:
    """The module with which the runs of one seed begin. It is never changed."""

    name: str
    seed: int
    order: Order
    module: nn.Module
    kind: str  # a digest of its function and the order, which the starts of one pack share
    contents: str  # a digest of its weights and settings, which the function may have read from any file
    profile: Profile

    @property
    def origin(self) -> str:
        return f"{self.kind} {self.seed}"

    @property
    def digest(self) -> str:
        return f"{self.origin} {self.contents}"


def copy_of(module: nn.Module) -> nn.Module:
    # Pruning and weight norm leave computed weights on a module, which deepcopy refuses.
    computed = (v for m in module.modules() for v in vars(m).values() if isinstance(v, Tensor) and not v.is_leaf)
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in computed})


def has_trained_weights(module: nn.Module) -> bool:
    return any(weight.requires_grad for weight in module.parameters())


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Weights and buffers by name. One that is shared counts once."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


@torch.no_grad()
def set_tensors(module: nn.Module, tensors: Mapping[str, Any]) -> nn.Module:
    own = tensors_of(module)
    for name, values in tensors.items():
        own[name].copy_(torch.as_tensor(values).reshape(own[name].shape))  # a file holds no tensor without axes
    return module


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """`cudnn.flags` would also switch TF32 back on."""
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


class Modules(nn.Module):
    def __init__(self, starts: Sequence[Start], device: torch.device, batch: int, alike: bool = False) -> None:
        """`batch` is that of training. `alike` says that members of one seed then get the same examples."""
        super().__init__()
        self.starts, self.profile, self.alike, self.calls = tuple(starts), starts[0].profile, alike, 0
        self.device, self.batch, self.maps = device, batch, self.profile.maps(batch, device.type)
        self.seeded: Callable[[int], AbstractContextManager] | None = None  # a member's call, if not by its seed
        sizes = [len(list(members)) for _, members in groupby(starts)]
        self.spans = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        self.shells = {start: copy_of(start.module).to(device) for start in dict.fromkeys(starts)}
        # A part that the user's function put in eval mode, such as a frozen batch norm, stays in it.
        # But `from_pretrained` returns a whole module in eval mode, and that is still meant to train.
        meant = [shell for shell in self.shells.values() if shell.training or not has_trained_weights(shell)]
        self.still = [part for shell in meant for part in shell.modules() if not part.training]

        first, members = self.shells[starts[0]], [tensors_of(self.shells[start]) for start in starts]
        self.recurrent = any(isinstance(part, nn.RNNBase) for part in first.modules())
        self.weight_names = [name for name, weight in first.named_parameters() if weight.requires_grad]
        self.buffer_names = [name for name, _ in first.named_buffers()]

        def stacked(name: str) -> Tensor:
            return torch.stack([tensors[name].detach() for tensors in members])

        self.weights = nn.ParameterList(map(stacked, self.weight_names))
        for number, name in enumerate(self.buffer_names):
            self.register_buffer(f"buffer{number}", stacked(name))
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        """In the dtype of `x`, in which the products run if the module allows it."""
        low = x.dtype != torch.float32 and self.profile.autocasts
        self.calls += self.training
        # cuDNN would move a recurrent layer's weights out of the stacks, and gives it no gradient in eval mode.
        kernels = _without_cudnn() if x.is_cuda and self.recurrent else nullcontext()
        with kernels, torch.autocast(x.device.type, torch.bfloat16, enabled=low):
            features = list(self._training(x) if self.training else self._evaluating(x))
        return (features[0] if len(features) == 1 else torch.cat(features)).to(x.dtype)

    def train(self, mode: bool = True) -> Self:
        for shell in self.shells.values():
            shell.train(mode)
        for part in self.still:
            part.training = False
        return super().train(mode)

    def seed_of(self, member: int, call: int) -> int:
        return draw_seed(self.starts[member].seed, "module", call)

    def join_seeds(self) -> None:
        """One call then serves all members. For modules that draw nothing, and differ only in what is stacked."""
        if len(self.spans) > 1:
            self.spans, self.alike = [slice(0, len(self.starts))], False

    def member(self, index: int) -> dict[str, Tensor]:
        """All that training may have changed, by the module's own names."""
        return {name: stack.detach()[index] for name, stack in self._stacks().items()}

    def get_extra_state(self) -> int:
        return self.calls

    def set_extra_state(self, state: int) -> None:
        self.calls = state

    def _stacks(self) -> dict[str, Tensor]:
        return dict(zip([*self.weight_names, *self.buffer_names], [*self.weights, *self.buffers()]))

    def _shares(self, spans: Sequence[slice]) -> Iterator[dict[str, Tensor]]:
        sizes = [span.stop - span.start for span in spans]
        parts = [weight.split(sizes) if len(spans) > 1 else [weight] for weight in self.weights]
        for number, span in enumerate(spans):
            weights = {name: part[number] for name, part in zip(self.weight_names, parts)}
            # Through `data`, or one member's update of a buffer would count as a change of what another has saved.
            yield weights | {name: stack.data[span] for name, stack in zip(self.buffer_names, self.buffers())}

    def _training(self, x: Tensor) -> Iterator[Tensor]:
        spans = self.spans if self.maps else [slice(number, number + 1) for number in range(len(x))]
        for span, tensors in zip(spans, self._shares(spans)):
            start, examples = self.starts[span.start], x[span]
            call = partial(self._call, self.shells[start])
            with self._seeding(span.start):
                if len(examples) == 1:
                    features = call({name: part.squeeze(0) for name, part in tensors.items()}, examples[0])[None]
                else:
                    mapped = torch.vmap(call, (0, None if self.alike else 0), randomness="same")
                    with mapping():
                        features = mapped(tensors, examples[0] if self.alike else examples)
            yield features

    def _seeding(self, member: int) -> AbstractContextManager:
        return self.seeded(member) if self.seeded else seeded_globals(self.seed_of(member, self.calls), self.device)

    def _evaluating(self, x: Tensor) -> Iterator[Tensor]:
        chunk = max(4, EVALUATED_BYTES // max(1, self.profile.example_bytes))
        for number, (start, examples) in enumerate(zip(self.starts, x)):
            tensors, parts = self.member(number), examples.tensor_split(math.ceil(len(examples) / chunk))
            with seeded_globals(draw_seed(start.seed, "evaluated"), x.device):
                features = torch.cat([self._call(self.shells[start], tensors, part) for part in parts])
            yield features[None]

    def _call(self, shell: nn.Module, tensors: dict[str, Tensor], x: Tensor) -> Tensor:
        after = dict(tensors)
        features = torch.func.functional_call(shell, after, (x.to(torch.float32, copy=True),))  # it may work in place
        for name in self.buffer_names:
            if after[name] is not tensors[name]:  # the module assigned it anew
                tensors[name].copy_(after[name].detach())
        return features.reshape(len(x), -1)  # a `squeeze` drops the axis of a single example


def member_tensors(model: nn.Module, index: int) -> dict[str, Tensor]:
    """One member's share of a pack's weights and buffers. Those of `Modules` lie under the module's own names."""
    found: dict[str, Tensor] = {}
    for name, part in model.named_children():
        if isinstance(part, Modules):
            found |= {f"{name}.module.{inner}": tensor for inner, tensor in part.member(index).items()}
        else:
            found |= {f"{name}.{inner}": tensor for inner, tensor in member_tensors(part, index).items()}
    own = [*model.named_parameters(recurse=False), *model.named_buffers(recurse=False)]
    return found | {name: tensor.detach()[index] for name, tensor in own}
