"""Saved models: weights in a safetensors file, with a JSON record of what they are."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from pipeline.errors import UserError


def model_bytes(weights: Mapping[str, np.ndarray], about: Mapping[str, Any]) -> bytes:
    from safetensors.numpy import save  # a bare training box needs only torch and NumPy

    return save(
        {name: np.ascontiguousarray(array) for name, array in weights.items()}, {"infosweep": json.dumps(about)}
    )


def read_model(path: str | Path, mark: str, what: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The record of a file of the right kind has the key `mark`."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(Path(path).expanduser(), "pt") as file:
            about = json.loads((file.metadata() or {}).get("infosweep", "{}"))
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise UserError(f"{path} is no safetensors file: {error}") from None
    if mark not in about:
        raise UserError(f"{path} is no {what} of infosweep's")
    return weights, about
