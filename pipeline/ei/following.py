"""What follows a layer in a recorded run: scalings that belong to it, and then its activation."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.ei.recording import Call
from pipeline.ei.trace import ACTIVATION_TYPES, FEEDS, TRANSPARENT, Step

RESHAPES = (*TRANSPARENT, "transpose", "permute", "t", "to", "type", "float", "clone")
SUMS, PRODUCTS = ("add", "iadd", "radd"), ("mul", "imul", "rmul")
ELEMENTWISE = (
    *(
        *SUMS,
        *PRODUCTS,
        "sub",
        "rsub",
        "div",
        "truediv",
        "rdiv",
        "rtruediv",
        "neg",
        "pow",
        "square",
        "clamp",
        "clampmin",
    ),
    *("exp", "erf", "tanh", "sigmoid", "softplus", "relu", "relu6", "hardtanh", "to", "float"),
)
# What an activation that is written out as a formula may be.
FORMULAS = (nn.ReLU(), nn.GELU(), nn.SiLU(), nn.Mish(), nn.Hardswish(), nn.Sigmoid(), nn.Tanh())
LIKE_GELU = 0.03  # its usual approximations lie within this


def follow(call: Call, step: Step, unit_axis: int | None) -> Step:
    """`unit_axis` is that of the layer's units in what `call` gives, counted from the last, while that is known."""
    if not call.users:
        return step
    if formula := _formula_after(call):
        return replace(step, activation=formula)
    if len(call.users) == 1:
        (user,) = call.users
        if user.name in RESHAPES or user.name.startswith("dropout"):
            return follow(user, step, None)
        if user.name == "batchnorm" and (folded := _with_batch_norm(user, step)):
            return follow(user, folded, unit_axis)
        if folded := _with_constant(user, step, unit_axis):
            return follow(user, folded, unit_axis)
        if activation := _named_activation(user):
            return replace(step, activation=activation)
    feeds = ", ".join(dict.fromkeys(user.name for user in call.users))
    return replace(step, note="; ".join(filter(None, [step.note, f"{FEEDS} {feeds}"])))


def _named_activation(call: Call) -> nn.Module | None:
    options = {key: value for key, value in call.kwargs.items() if key not in ("input", "_stacklevel", "dtype")}
    if call.name == "prelu" and len(call.sources) == 1:
        slopes = nn.PReLU(call.argument(1, "weight").numel())
        slopes.weight = nn.Parameter(call.argument(1, "weight").float())
        return slopes
    if call.name not in ACTIVATION_TYPES or not _are_plain([*call.args[1:], *options.values()]):
        return None
    activation = ACTIVATION_TYPES[call.name](*call.args[1 : 2 if "softmax" in call.name else None], **options)
    is_relu6 = isinstance(activation, nn.Hardtanh) and (activation.min_val, activation.max_val) == (0, 6)
    return nn.ReLU6() if is_relu6 else activation


def _formula_after(call: Call) -> nn.Module | None:
    """Replays, on a grid, the operations that read this call's result alone, until they make an activation."""
    grid = torch.linspace(-8, 8, 161)
    values = {call: grid}
    steps_to = {call: {call}}

    def value_of(argument: Any) -> Any:
        return values[argument].clone() if isinstance(argument, Call) else argument

    def can_replay(user: Call) -> bool:
        constants = [argument for argument in (*user.args, *user.kwargs.values()) if not isinstance(argument, Call)]
        return user.name in ELEMENTWISE and _are_plain(constants) and all(source in values for source in user.sources)

    while ready := [user for known in values for user in known.users if user not in values and can_replay(user)]:
        end = ready[0]
        keywords = {key: value_of(argument) for key, argument in end.kwargs.items()}
        values[end] = end.function(*map(value_of, end.args), **keywords).to(grid)
        steps = steps_to[end] = {end}.union(*(steps_to[source] for source in end.sources))
        is_sole_way = all(steps.issuperset(step.users) for step in steps - {end})
        if is_sole_way:
            for formula in FORMULAS:
                if torch.allclose(formula(grid), values[end], 0, LIKE_GELU if isinstance(formula, nn.GELU) else 1e-4):
                    return formula
    return None


def _are_plain(arguments: list[Any]) -> bool:
    return not any(isinstance(item, Call) or (isinstance(item, Tensor) and item.ndim) for item in arguments)


def _with_batch_norm(norm: Call, step: Step) -> Step | None:
    """If it has running statistics of the layer's own units."""
    mean, variance = norm.argument(1, "running_mean"), norm.argument(2, "running_var")
    if len(norm.sources) > 1 or mean is None or mean.shape != step.layer.get_parameter("bias").shape:
        return None
    gain, shift = norm.argument(3, "weight"), norm.argument(4, "bias")
    scale = (variance.float() + norm.argument(7, "eps", 1e-5)).rsqrt() * (1 if gain is None else gain)
    return replace(_mapped(step, scale, (0 if shift is None else shift) - mean * scale), note="with its batch norm")


def _with_constant(call: Call, step: Step, unit_axis: int | None) -> Step | None:
    """One number, or one for each unit: such as a bias that is added apart, or a frozen batch norm."""
    bias = step.layer.get_parameter("bias")
    constants = [item for item in call.args if not isinstance(item, Call)]
    is_linear = call.name in (*SUMS, *PRODUCTS) or (
        call.name in ("sub", "div", "truediv") and isinstance(call.args[0], Call)
    )
    if not is_linear or call.kwargs or len(constants) != 1:
        return None
    constant = torch.as_tensor(constants[0]).to(bias)
    by_unit = unit_axis and constant.ndim >= unit_axis and constant.numel() == constant.shape[-unit_axis] == len(bias)
    if not (by_unit or constant.numel() == 1):
        return None
    constant = constant.flatten().expand_as(bias)
    if call.name in (*SUMS, "sub"):
        return _mapped(step, torch.ones_like(bias), -constant if call.name == "sub" else constant)
    return _mapped(step, constant if call.name in PRODUCTS else 1 / constant, torch.zeros_like(bias))


def _mapped(step: Step, scale: Tensor, shift: Tensor) -> Step:
    layer: Any = step.layer
    layer.weight = nn.Parameter(layer.weight * scale.view(-1, *[1] * (layer.weight.ndim - 1)))
    layer.bias = nn.Parameter(layer.bias * scale + shift)
    assert step.seen is not None
    return replace(step, seen=replace(step.seen, outputs=step.seen.outputs.mapped(scale, shift)))
