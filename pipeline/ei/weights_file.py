"""The linear layers in a file of weights."""

import pickle
import re
from pathlib import Path

import torch
from torch import Tensor, nn

from pipeline.errors import UserError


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
        if weight.ndim != 2 or name.rpartition(".")[2] != "weight" or "embed" in name.lower():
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
