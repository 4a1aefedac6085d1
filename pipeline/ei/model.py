"""Effective information of every layer of a model, or of a file of weights."""

import copy
import pickle
import re
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, fx, nn

from pipeline.ei.bins import ACTIVATIONS, PAPER_RANGES, Activation, Range, activation_module, is_known
from pipeline.ei.channel import CELLS, CONVOLUTIONS
from pipeline.ei.layer import measure
from pipeline.errors import UserError

MEASURED = (nn.Linear, *CONVOLUTIONS, *CELLS)
TRANSPARENT = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.Identity, nn.Flatten)


@torch.no_grad()
def measure_model(
    model: nn.Module,
    example: Tensor | None = None,
    activation: Activation = None,
    in_range: Range | None = None,
    out_range: Range | None = None,
    **options: Any,
) -> pd.DataFrame:
    """A row for each linear, convolutional and recurrent-cell layer, with the activation that directly follows it.

    Args:
        example: A batch of real inputs. Convolutions need it, and it sets the ranges that are unbounded.
        activation: Follows every layer. By default each layer's is read from the model's forward pass.
        in_range: That of the first layer. Without `example`, later layers take the range of the one before.
        out_range: That of every layer whose activation is unbounded.
        options: As for `measure`.
    """
    model = copy.deepcopy(model).eval()
    if activation is None:
        followers = _followers(model)
    else:
        followers = {
            name: activation_module(activation) for name, m in model.named_modules() if isinstance(m, MEASURED)
        }
    if not followers:
        raise UserError("the model has no linear, convolutional or recurrent-cell layer")
    seen = {} if example is None else _layer_inputs(model, list(followers), example)

    rows, modules = [], dict(model.named_modules())
    for name, follower in followers.items():
        layer, x = modules[name], seen.get(name)
        own_range = None if type(follower) in (nn.Sigmoid, nn.Tanh) else out_range
        if x is not None and isinstance(layer, nn.Linear):
            x = x.reshape(-1, layer.in_features)  # the same layer at every position of a sequence
        try:
            found = measure(layer, follower, in_range=in_range, out_range=own_range, example=x, **options)
        except UserError as error:
            raise UserError(f"layer {name!r}: {error}") from None
        named = (key for key, known in ACTIVATIONS.items() if type(known) is type(follower))
        rows.append({"layer": name, "activation": next(named, type(follower).__name__), **found.row()})
        bounded = example is None or type(follower) in (nn.Sigmoid, nn.Tanh)
        in_range = (own_range or PAPER_RANGES.get(type(follower))) if bounded else None
    return pd.DataFrame(rows)


def _followers(model: nn.Module) -> dict[str, nn.Module]:
    if isinstance(model, MEASURED):
        return {"": nn.Identity()}
    try:
        graph = fx.Tracer().trace(model)
    except (fx.proxy.TraceError, TypeError, RuntimeError) as error:
        raise UserError(f"the model's activations cannot be traced ({error}): give `activation`") from None

    def module(node: fx.Node) -> nn.Module | None:
        return model.get_submodule(str(node.target)) if node.op == "call_module" else None

    def follower(node: fx.Node) -> nn.Module:
        if len(node.users) != 1:
            return nn.Identity()
        (user,) = node.users
        after, name = module(user), str(getattr(user.target, "__name__", user.target)).rstrip("_")
        if isinstance(after, TRANSPARENT) or (after is None and name == "dropout"):
            return follower(user)
        if after is not None:
            return after if is_known(after) or type(after).__module__.endswith(".activation") else nn.Identity()
        if user.op != "output" and name in ACTIVATIONS:
            return type(ACTIVATIONS[name])(*user.args[1:], **user.kwargs)
        return nn.Identity()

    return {
        str(node.target): nn.Identity() if isinstance(module(node), CELLS) else follower(node)
        for node in graph.nodes
        if isinstance(module(node), MEASURED)
    }


def _layer_inputs(model: nn.Module, names: list[str], example: Tensor) -> dict[str, Tensor]:
    seen: dict[str, Tensor] = {}
    layers = {model.get_submodule(name): name for name in names}
    hooks = [m.register_forward_pre_hook(lambda m, args: seen.update({layers[m]: args[0].clone()})) for m in layers]
    with torch.random.fork_rng([example.device] if example.is_cuda else []):
        model(example.clone())
    for hook in hooks:
        hook.remove()
    return seen


def load_layers(path: Path) -> tuple[nn.Module, list[str]]:
    """The linear layers in a safetensors file or a weights-only state dict, and the weights left out."""
    try:
        # torch.load reads safetensors by suffix, and with weights_only it runs no code from the file.
        tensors = torch.load(str(path), map_location="cpu", weights_only=True)
    except (FileNotFoundError, IsADirectoryError):
        raise
    except Exception as error:
        hint = "it holds more than tensors, or is no torch file" if isinstance(error, pickle.UnpicklingError) else error
        raise UserError(f"{path} is neither a .safetensors file nor a weights-only state dict: {hint}") from None
    if not isinstance(tensors, dict):
        raise UserError(f"{path} holds a {type(tensors).__name__}, not a state dict")
    tensors = next(
        (tensors[key] for key in ("state_dict", "model_state_dict", "model") if isinstance(tensors.get(key), dict)),
        tensors,
    )

    model, left_out = nn.Module(), []
    names = [name for name, value in tensors.items() if isinstance(value, Tensor) and value.ndim >= 2]
    if path.suffix == ".safetensors":  # that format keeps no order
        names.sort(key=lambda name: [part.zfill(9) for part in re.split(r"(\d+)", name)])
    for name in names:
        weight = tensors[name]
        if weight.ndim != 2 or name.rpartition(".")[2] != "weight":
            left_out.append(name)
            continue
        layer = nn.Linear(1, 1, bias=False, device="meta")
        layer.out_features, layer.in_features = weight.shape
        layer.weight = nn.Parameter(weight.float())
        if (bias := tensors.get(name.removesuffix("weight") + "bias")) is not None:
            layer.bias = nn.Parameter(bias.float())
        model._modules[name.removesuffix(".weight")] = layer
    if not model._modules:
        raise UserError(f"{path} holds no linear layer: no two-dimensional tensor is named `weight`")
    return model, left_out
