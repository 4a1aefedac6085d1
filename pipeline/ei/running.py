"""Finds a model's layers by running an example. So they may lie inside any module."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.ei.bins import activation_name
from pipeline.ei.following import follow
from pipeline.ei.moments import Seen, seen_by_convolution, seen_by_linear
from pipeline.ei.recording import Call, Recorder, as_arguments, without_padding
from pipeline.ei.trace import Step

CONVOLUTIONS: dict[str, Any] = {"conv1d": nn.Conv1d, "conv2d": nn.Conv2d, "conv3d": nn.Conv3d}
CELLS = {nn.GRU: nn.GRUCell, nn.LSTM: nn.LSTMCell, nn.RNN: nn.RNNCell}
# Where each function has its input, its weight and its bias. All but `linear` take the weight as (inputs, outputs).
PRODUCTS = {
    "linear": ((0, "input"), (1, "weight"), (2, "bias")),
    "addmm": ((1, "mat1"), (2, "mat2"), (0, "input")),
    "matmul": ((0, "input"), (1, "other"), (2, "")),
    "mm": ((0, "input"), (1, "mat2"), (2, "")),
}


def layer_name(weight_name: str) -> str:
    return weight_name.removesuffix("weight").rstrip("._")


@dataclass
class _Found:
    step: Step
    call: Call | None = None  # its first. None for a recurrent cell


class _Finder:
    def __init__(self, model: nn.Module) -> None:
        self.found: dict[str, _Found] = {}
        self.running: list[tuple[str, nn.Module]] = []
        self.names = {id(weight): name for name, weight in model.named_parameters()}

    def enter(self, name: str, module: nn.Module, *_: Any) -> None:
        self.running.append((name, module))

    def leave(self, module: nn.Module, args: tuple, kwargs: dict[str, Any], result: Any) -> None:
        name, _ = self.running.pop()
        if isinstance(module, nn.RNNBase | nn.RNNCellBase):
            x, y = args[0] if args else kwargs["input"], result[0] if isinstance(result, tuple) else result
            for own_name, step in _cells(name, module, seen_by_linear(x.data, y.data)):
                self._add(own_name, _Found(step))

    def observe(self, call: Call, real: Call, result: Any) -> None:
        if call.name not in PRODUCTS and call.name not in CONVOLUTIONS:
            return
        places = PRODUCTS.get(call.name, PRODUCTS["linear"])
        x, weight, bias = real.argument(*places[0]), *(call.argument(*place) for place in places[1:])
        if isinstance(weight, Call) or not weight.is_floating_point() or not result.numel():
            return
        name = self._name_of(weight)
        bias = None if isinstance(bias, Call) else bias
        if call.name in CONVOLUTIONS:
            layer = _with_weights(_convolution(call, weight), weight, bias)
            seen = seen_by_convolution(layer, x, result)
        elif weight.ndim == 2 and (name is not None or call.name == "linear"):  # any other product is with a constant
            weight = weight if call.name == "linear" else weight.T
            layer = _with_weights(nn.Linear(weight.shape[1], len(weight), device="meta"), weight, bias)
            seen = seen_by_linear(x, result)
        else:
            return
        name = self._unique(self.running[-1][0] if name is None else name, layer)
        self._add(name, _Found(Step(layer, nn.Identity(), None, seen), call))

    def _name_of(self, weight: Tensor) -> str | None:
        """A weight that is shared, as an embedding often is, is named by the module that uses it."""
        whole = weight if weight._base is None else weight._base
        prefix, module = self.running[-1]
        own = (name for name, known in module.named_parameters(prefix, recurse=False) if known is whole)
        name = next(own, self.names.get(id(whole)))
        return None if name is None else layer_name(name)

    def _unique(self, name: str, layer: Any) -> str:
        """Parts of one weight may serve as several layers, as in attention over another sequence."""
        unique, count = name, 1
        while unique in self.found and not torch.equal(self.found[unique].step.layer.weight, layer.weight):  # type: ignore[arg-type]
            count += 1
            unique = f"{name} ({count})"
        return unique

    def _add(self, name: str, new: _Found) -> None:
        known = self.found.setdefault(name, new)
        if known is not new and known.step.seen and new.step.seen:
            known.step = replace(known.step, seen=known.step.seen + new.step.seen)


@torch.no_grad()
def steps_on(model: nn.Module, batches: Iterable[Any]) -> dict[str, Step]:
    """By name, in the order of the forward pass. A layer that runs twice counts once. The model is in eval mode."""
    finder = _Finder(model)
    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(partial(finder.enter, name), prepend=True))
            hooks.enter_context(module.register_forward_hook(finder.leave, with_kwargs=True))
        for example in batches:
            args, kwargs = as_arguments(example, model)
            for keywords in without_padding(kwargs):
                with Recorder((args, keywords), finder.observe) as recorder:
                    output = model(*args, **keywords)
                recorder.drop_side_uses(output)
    steps = {}
    for name, found in finder.found.items():
        steps[name] = found.step
        if found.call:
            steps[name] = follow(found.call, found.step, found.step.layer.get_parameter("weight").ndim - 1)
    return steps


def layers_of(model: nn.Module, example: Tensor) -> list[dict[str, Any]]:
    """Each layer's name, what follows it, and its sizes."""
    rows = []
    for name, step in steps_on(model, [example]).items():
        layer: Any = step.layer
        if isinstance(layer, nn.RNNCellBase):
            follows, inputs, outputs = "gates", layer.input_size + layer.hidden_size, layer.hidden_size
        else:
            follows = activation_name(step.activation)
            inputs, outputs = layer.weight[0].numel() * getattr(layer, "groups", 1), len(layer.weight)
        rows.append({"name": name, "follows": follows, "inputs": inputs, "outputs": outputs})
    return rows


def _convolution(call: Call, weight: Tensor) -> nn.Module:
    defaults = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
    options = {key: call.argument(place, key, defaults[key]) for place, key in enumerate(defaults, 3)}
    channels = weight.shape[1] * options["groups"], weight.shape[0]
    return CONVOLUTIONS[call.name](*channels, weight.shape[2:], device="meta", **options)


def _with_weights(layer: Any, weight: Tensor, bias: Tensor | None) -> nn.Module:
    bias = weight.new_zeros(()) if bias is None else bias
    layer.weight, layer.bias = nn.Parameter(weight.float()), nn.Parameter(bias.float().flatten().expand(len(weight)))
    return layer


def _cells(name: str, module: Any, seen: Seen) -> Iterator[tuple[str, Step]]:
    """One step of each recurrent layer and direction. Those above the first read states, and so need no example."""
    if isinstance(module, nn.RNNCellBase):
        yield name, Step(module, nn.Identity(), None, seen)
        return
    kind = next(cell for layer, cell in CELLS.items() if isinstance(module, layer))
    options = {"nonlinearity": module.nonlinearity} if kind is nn.RNNCell else {}
    for depth in range(0 if module.proj_size else module.num_layers):
        for ending in (f"l{depth}", f"l{depth}_reverse")[: 1 + module.bidirectional]:
            inputs = getattr(module, f"weight_ih_{ending}").shape[1]
            cell = kind(inputs, module.hidden_size, module.bias, device="meta", **options)
            cell.load_state_dict({key: getattr(module, f"{key}_{ending}") for key in cell.state_dict()}, assign=True)
            step = Step(cell, nn.Identity(), "one step of its cell", None if depth else seen)
            yield f"{name}.{ending}".lstrip("."), step
