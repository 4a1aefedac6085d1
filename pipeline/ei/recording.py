"""Records the torch functions that a model calls on an example, and on all that follows from it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils.weak import WeakIdKeyDictionary

from pipeline.errors import UserError


@dataclass(eq=False)
class Call:
    """In its arguments, the call that made a tensor stands for it. So the record keeps no activations alive."""

    name: str
    function: Any = None
    args: tuple = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    sources: list["Call"] = field(default_factory=list)
    users: list["Call"] = field(default_factory=list)

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword, default)


class Recorder(TorchFunctionMode):
    """`observe` is shown each call, with the same call on its real arguments, and its result."""

    def __init__(self, inputs: Any, observe: Callable[[Call, Call, Any], None]) -> None:
        super().__init__()
        self.observe, self.makers = observe, WeakIdKeyDictionary()
        self._made(inputs, Call("input"))

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs = getattr(func, "__name__", "").lower().replace("_", ""), kwargs or {}
        if name == "multiheadattentionforward":  # its projections are the layers
            with self:
                return redispatch_function(func, types, args, kwargs)
        call = Call(name, func)

        def stand_in(tensor: Tensor) -> Any:
            maker = self.makers.get(tensor)
            if maker and maker not in call.sources:
                call.sources.append(maker)
            return maker or tensor

        call.args, call.kwargs = each_tensor((args, kwargs), stand_in)
        result = func(*args, **kwargs)
        if call.sources and self._made(result, call):
            for source in call.sources:
                source.users.append(call)
            self.observe(call, Call(name, func, args, kwargs), result)
        return result

    def drop_side_uses(self, output: Any) -> None:
        """Such as those of a hook that logs: of a result that leads to the output, only such uses count."""
        calls: list[Call] = []
        each_tensor(output, lambda tensor: calls.extend(filter(None, [self.makers.get(tensor)])))
        reached = set(calls)
        while calls:
            fresh = set(calls.pop().sources) - reached
            reached |= fresh
            calls += fresh
        for call in reached:
            call.users = [user for user in call.users if user in reached]

    def _made(self, result: Any, call: Call) -> bool:
        tensors: list[Tensor] = []
        each_tensor(result, tensors.append)
        for tensor in tensors:
            self.makers[tensor] = call
        return bool(tensors)


def each_tensor(value: Any, function: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: each_tensor(item, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [each_tensor(item, function) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def as_arguments(example: Any, model: nn.Module) -> tuple[tuple, dict[str, Any]]:
    """Copies of a tensor, a tuple or a dict of inputs, on the model's device and at its precision."""
    weight = next((weight for weight in model.parameters() if weight.is_floating_point()), torch.empty(0))

    def placed(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point() and tensor.isnan().any():
            raise UserError("the example holds NaN")
        return tensor.detach().to(weight.device, weight.dtype if tensor.is_floating_point() else None, copy=True)

    def one(value: Any) -> Any:
        return each_tensor(torch.as_tensor(value) if hasattr(value, "__array__") else value, placed)

    if isinstance(example, Mapping):
        return (), {name: one(value) for name, value in example.items()}
    if isinstance(example, tuple) or (isinstance(example, list) and any(isinstance(x, Tensor) for x in example)):
        return tuple(map(one, example)), {}
    try:
        return (placed(torch.as_tensor(example)),), {}
    except (TypeError, ValueError, RuntimeError):
        kind = type(example).__name__
        raise UserError(
            f"the example must be a tensor or an array, or a tuple or dict of inputs, not this {kind}"
        ) from None


def without_padding(inputs: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Hugging Face's padded texts, as a batch for each length. Inside a model, no rule tells padding from tokens."""
    mask, tokens = inputs.get("attention_mask"), inputs.get("input_ids", inputs.get("inputs_embeds"))
    if not (isinstance(mask, Tensor) and isinstance(tokens, Tensor) and mask.shape == tokens.shape[:2]):
        yield inputs
        return

    def taken(name: str, value: Any, real: Tensor) -> Any:
        if not isinstance(value, Tensor) or value.shape[:1] != mask.shape[:1]:
            return value
        rows = value[((mask != 0) == real).all(1)]
        return rows[:, real] if value.shape[:2] == mask.shape and not name.startswith("decoder") else rows

    for real in (mask != 0).unique(dim=0):
        if real.any():
            yield {name: taken(name, value, real) for name, value in inputs.items()}
