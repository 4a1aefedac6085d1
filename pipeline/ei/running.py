"""Finds a model's layers, and what follows each, by running an example. So they may lie inside any module."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, redispatch_function

from pipeline.ei.trace import ACTIVATION_TYPES, TRANSPARENT, Step

RESHAPES = (*TRANSPARENT, "transpose", "permute", "t", "to", "float", "clone")
CONVOLUTIONS = {"conv1d": nn.Conv1d, "conv2d": nn.Conv2d, "conv3d": nn.Conv3d}
CELLS = {nn.GRU: nn.GRUCell, nn.LSTM: nn.LSTMCell, nn.RNN: nn.RNNCell}
CONVOLUTION_OPTIONS = ("stride", "padding", "dilation", "groups")


@dataclass
class Call:
    """Of a torch function on something that follows from the example."""

    name: str
    arguments: dict[Any, Any]  # by position or keyword
    module: str  # the innermost one that was running
    users: list["Call"] = field(default_factory=list)

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        return self.arguments.get(position, self.arguments.get(keyword, default))


class _Recorder(TorchFunctionMode):
    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.running = [""]
        self.makers = {id(example): (Call("input", {}, ""), example)}  # which holds each tensor, so that no id recurs

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs = getattr(func, "__name__", "").lower().replace("_", ""), kwargs or {}
        if name == "multiheadattentionforward":  # its projections are the layers
            with self:
                return redispatch_function(func, types, args, kwargs)
        sources = [
            self.makers[id(tensor)][0] for tensor in _tensors([*args, *kwargs.values()]) if id(tensor) in self.makers
        ]
        call = Call(name, dict(enumerate(args)) | kwargs, self.running[-1])
        if sources and (name == "linear" or name in CONVOLUTIONS):
            call.arguments[0] = call.argument(0, "input").clone()  # which a later operation may change in place
        result = func(*args, **kwargs)
        if sources and (made := list(_tensors(result))):
            self.calls.append(call)
            for source in {id(source): source for source in sources}.values():
                source.users.append(call)
            self.makers |= {id(tensor): (call, tensor) for tensor in made}
        return result


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


@torch.no_grad()
def steps_on(model: nn.Module, example: Tensor) -> dict[str, Step]:
    """By name, in the order of the forward pass. A layer that runs twice counts once. The model is in eval mode."""
    recorder, hooks = _Recorder(example), []
    names = {id(weight): name for name, weight in model.named_parameters()}
    found: list[tuple[int, str, Step]] = []

    def enter(name: str, module: nn.Module, arguments: tuple) -> None:
        recorder.running.append(name)
        if isinstance(module, nn.RNNBase | nn.RNNCellBase) and arguments:
            found.extend((len(recorder.calls) - 0.5, *cell) for cell in _cells(name, module, arguments[0].data))  # type: ignore[misc]

    for name, module in model.named_modules():
        hooks.append(
            module.register_forward_pre_hook(lambda module, arguments, name=name: enter(name, module, arguments))
        )
        hooks.append(module.register_forward_hook(lambda *_: recorder.running.__delitem__(-1)))
    try:
        with recorder:
            model(example)
    finally:
        for hook in hooks:
            hook.remove()

    for place, call in enumerate(recorder.calls):
        weight = call.argument(1, "weight")
        if (call.name == "linear" or call.name in CONVOLUTIONS) and id(weight) not in recorder.makers:
            name = names.get(id(weight), "").removesuffix("weight").rstrip("._") or call.module
            found.append((place, name, _follow(call, _layer_of(call), call.arguments[0], None)))
    steps: dict[str, Step] = {}
    for _, name, step in sorted(found, key=lambda item: item[0]):
        steps.setdefault(name, step)
    return steps


def _layer_of(call: Call) -> Any:
    weight, bias = call.argument(1, "weight"), call.argument(2, "bias")
    if call.name == "linear":
        layer: Any = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    else:
        options = {
            key: call.argument(place, key, int(key != "padding")) for place, key in enumerate(CONVOLUTION_OPTIONS, 3)
        }
        channels = weight.shape[1] * options["groups"], weight.shape[0]
        layer = CONVOLUTIONS[call.name](*channels, weight.shape[2:], device="meta", **options)
    layer.weight = nn.Parameter(weight.clone())
    layer.bias = nn.Parameter(weight.new_zeros(len(weight)) if bias is None else bias.clone())
    return layer


def _follow(call: Call, layer: Any, inputs: Tensor, note: str | None) -> Step:
    if not call.users:
        return Step(layer, nn.Identity(), note, inputs)
    if len(call.users) == 1:
        (user,) = call.users
        if user.name in RESHAPES or user.name.startswith("dropout"):
            return _follow(user, layer, inputs, note)
        if user.name == "batchnorm" and _fold(user, layer):
            return _follow(user, layer, inputs, "with its batch norm")
        options = {
            key: value for key, value in user.arguments.items() if key not in (0, "input", "_stacklevel", "dtype")
        }
        if user.name in ACTIVATION_TYPES and not list(_tensors(list(options.values()))):
            by_place = [options.pop(place) for place in range(1, len(options) + 1) if place in options]
            return Step(layer, ACTIVATION_TYPES[user.name](*by_place, **options), note, inputs)
    feeds = ", ".join(dict.fromkeys(user.name for user in call.users))
    return Step(layer, nn.Identity(), f"no activation follows directly: it feeds {feeds}", inputs)


def _fold(norm: Call, layer: Any) -> bool:
    """Takes a batch norm into the layer, if it has running statistics of the layer's own units."""
    mean, variance = norm.argument(1, "running_mean"), norm.argument(2, "running_var")
    if mean is None or len(mean) != len(layer.weight):
        return False
    gain, shift = norm.argument(3, "weight"), norm.argument(4, "bias")
    scale = (variance + norm.argument(7, "eps", 1e-5)).rsqrt() * (1 if gain is None else gain)
    layer.weight.mul_(scale.view(-1, *[1] * (layer.weight.ndim - 1)))
    layer.bias.sub_(mean).mul_(scale).add_(0 if shift is None else shift)
    return True


def _cells(name: str, module: Any, x: Tensor) -> Iterator[tuple[str, Step]]:
    """One step of each recurrent layer and direction. Those above the first read states, and so need no example."""
    x = x.reshape(-1, x.shape[-1]).clone()
    if isinstance(module, nn.RNNCellBase):
        yield name, Step(module, nn.Identity(), None, x)
        return
    kind = next(cell for layer, cell in CELLS.items() if isinstance(module, layer))
    options = {"nonlinearity": module.nonlinearity} if kind is nn.RNNCell else {}
    for depth in range(0 if module.proj_size else module.num_layers):
        for ending in (f"l{depth}", f"l{depth}_reverse")[: 1 + module.bidirectional]:
            inputs = getattr(module, f"weight_ih_{ending}").shape[1]
            cell = kind(inputs, module.hidden_size, module.bias, device="meta", **options)
            cell.load_state_dict({key: getattr(module, f"{key}_{ending}") for key in cell.state_dict()}, assign=True)
            yield (
                f"{name}.{ending}".lstrip("."),
                Step(cell, nn.Identity(), "one step of its cell", None if depth else x),
            )
