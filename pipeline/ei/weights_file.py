"""The linear layers in a file of weights."""

import pickle
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.ei.kernels import linear
from pipeline.errors import UserError

EMBEDDING = re.compile(
    r"(?<![a-z])emb|relative_attention_bias|codebook|(^|\.)(wte|wpe|shared|lut|tok|pos|tokens?|positions?)$"
)
PROJECTION = re.compile(r"(^|[._])(w?[qkv]+|query|key|value|gate|up|proj|w\d|attn|head|unembed)(_|$)")
GPT2 = re.compile(r"(^|\.)(c_attn|q_attn|c_fc|c_proj)$")  # whose Conv1D keeps (inputs, outputs)
SCALES = {"weight_scale": 1, "SCB": 1 / 127}  # beside 8-bit weights, as compressed-tensors and bitsandbytes name them
BESIDE_WEIGHTS = {"weight", "bias", "weight_format", "input_scale", *SCALES}


class _LeftOut(Exception):
    """The message says why."""


def load_layers(path: Path, named: Collection[str] = ()) -> tuple[nn.Module, dict[str, list[str]]]:
    """The linear layers in a safetensors file or a weights-only state dict, and the weights left out, by the reason.

    A layer that is `named` is never taken for an embedding.
    """
    entries = _read(path)
    modules: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in entries.items():
        module, _, key = name.rpartition(".")
        modules[module][key] = value
    names = [name for name, value in entries.items() if _holds_matrix(value) and name.rpartition(".")[2] not in SCALES]
    if path.suffix == ".safetensors":  # that format keeps no order
        names.sort(key=lambda name: [part.zfill(9) for part in re.split(r"(\d+)", name)])
    # nanoGPT has GPT-2's names on plain linear layers, and a square weight does not show which it is.
    is_gpt2 = any(GPT2.search(name) and _is_transposed(parts) for name, parts in modules.items())

    layers, left_out = {}, defaultdict(list)
    for name in names:
        module, _, key = name.rpartition(".")
        try:
            if key == "_packed_params":
                raise _LeftOut("they are packed by torch's quantisation")
            if key != "weight" or getattr(entries[name], "ndim", 0) != 2:
                raise _LeftOut("they are no linear layers (pipeline.ei.measure_model takes convolutions)")
            others = [entries[other] for other in names if other != name and isinstance(entries[other], Tensor)]
            if module not in named and _is_embedding(module, modules[module], others, is_first=name == names[0]):
                raise _LeftOut("they look like embeddings (--layer NAME measures one anyway)")
            layers[module or key] = _layer(modules[module], is_gpt2 and bool(GPT2.search(module)))
        except _LeftOut as reason:
            left_out[str(reason)].append(name)
    if not layers:
        reasons = "".join(f" Left out, as {reason}: {', '.join(names)}." for reason, names in left_out.items())
        raise UserError(f"{path} holds no linear layer: a two-dimensional tensor named `weight`.{reasons}")
    model = nn.Module()
    model._modules.update(layers)
    return model, left_out


def _read(path: Path) -> dict[str, Any]:
    try:
        # torch.load reads safetensors by suffix, and with weights_only it runs no code from the file.
        entries = torch.load(str(path), map_location="cpu", weights_only=True)
    except (FileNotFoundError, IsADirectoryError):
        raise
    except Exception as error:
        hint = "it holds more than tensors, or is no torch file" if isinstance(error, pickle.UnpicklingError) else error
        raise UserError(f"{path} is neither a .safetensors file nor a weights-only state dict: {hint}") from None
    if not isinstance(entries, dict):
        raise UserError(f"{path} holds a {type(entries).__name__}, not a state dict")
    inner = (entries[key] for key in ("state_dict", "model_state_dict", "model") if isinstance(entries.get(key), dict))
    return {str(name): value for name, value in next(inner, entries).items()}


def _holds_matrix(value: Any) -> bool:
    """torch's own quantised layers keep theirs in a tuple."""
    return any(map(_holds_matrix, value)) if isinstance(value, tuple) else isinstance(value, Tensor) and value.ndim >= 2


def _is_transposed(parts: dict[str, Any]) -> bool:
    weight, bias = parts.get("weight"), parts.get("bias")
    return (
        isinstance(weight, Tensor) and isinstance(bias, Tensor) and weight.shape[1:] == bias.shape != weight.shape[:1]
    )


def _layer(parts: dict[str, Any], is_gpt2: bool) -> nn.Linear:
    weight, bias = parts["weight"], parts.get("bias")
    if weight.is_complex() or weight.is_sparse or not weight.numel():
        raise _LeftOut("they are complex, sparse or empty")
    weight = _dequantised(parts) if weight.element_size() == 1 or not weight.is_floating_point() else weight.float()
    if is_gpt2 or _is_transposed(parts):
        weight = weight.T
    if bias is not None and not (
        isinstance(bias, Tensor) and bias.is_floating_point() and bias.shape == weight.shape[:1]
    ):
        raise _LeftOut("their bias is not that of a linear layer")
    return linear(weight, None if bias is None else bias.float())


def _dequantised(parts: dict[str, Any]) -> Tensor:
    weight = parts["weight"]
    if weight.is_quantized:
        return weight.dequantize()
    scales = [parts[name].float() * factor for name, factor in SCALES.items() if name in parts]
    is_plain = (weight.dtype == torch.int8 or weight.is_floating_point()) and parts.keys() <= BESIDE_WEIGHTS
    if not (is_plain and len(scales) == 1 and scales[0].shape in ((), (1,), (len(weight),), (len(weight), 1))):
        raise _LeftOut("they are quantised, and not with one scale for each row or for all")
    return weight.float() * scales[0].view(-1, 1)


def _is_embedding(name: str, parts: dict[str, Any], others: list[Tensor], is_first: bool) -> bool:
    """By its name, or as another layer reads its columns and none its rows, while nothing leads into it."""
    if "bias" in parts or EMBEDDING.search(name.lower()):
        return "bias" not in parts
    rows, columns = parts["weight"].shape
    read, given = ({other.shape[axis] for other in others} for axis in (1, 0))
    return (
        columns in read
        and rows not in read
        and (is_first or columns not in given)
        and not PROJECTION.search(name.lower())
    )
