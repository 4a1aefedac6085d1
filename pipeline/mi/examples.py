"""The inputs of a model, whatever form its arguments have."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pipeline.ei.recording import each_tensor
from pipeline.errors import UserError
from pipeline.mi.variables import table_of, variables_of

COARSE_VALUES = 256  # of an example, past which equal ones are copies


class Examples:
    """A model's arguments, with a row for each example: an array, or a tuple or dict of them."""

    def __init__(self, x: Any) -> None:
        if isinstance(x, Mapping):
            self.arguments: Any = {name: _as_tensor(part) for name, part in x.items()}
        else:
            self.arguments = tuple(map(_as_tensor, x if isinstance(x, tuple) else [x]))
        self.tensors: list[Tensor] = []
        each_tensor(self.arguments, self.tensors.append)
        if len({tensor.shape[:1] for tensor in self.tensors}) != 1 or not self.tensors[0].ndim:
            raise UserError("x must be an array or a tensor, or a tuple or dict of them with a row for each example")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, rows: Any) -> Any:
        return each_tensor(self.arguments, lambda tensor: tensor[rows])

    def numbers(self) -> np.ndarray:
        """The same for equal examples."""
        parts = [
            tensor.detach().cpu().reshape(len(self), -1).contiguous().view(torch.uint8).numpy()
            for tensor in self.tensors
        ]
        return pd.factorize(np.array([hash(b"".join(row)) for row in zip(*parts)]))[0]

    def are_coarse(self) -> bool:
        """Whether they may be equal by chance, as codes are."""
        if sum(tensor[0].numel() for tensor in self.tensors) > COARSE_VALUES:
            return False
        values = torch.cat([tensor.detach().cpu().reshape(len(self), -1).double() for tensor in self.tensors], 1)
        return variables_of({"x": table_of("x", values.nan_to_num(0, 0, 0))}, values.device)[0].is_coarse


def _as_tensor(part: Any) -> Any:
    if isinstance(part, Tensor) or not (isinstance(part, list) or hasattr(part, "__array__")):
        return part
    try:
        array = np.array(part)
        return torch.from_numpy(array.astype(float) if array.dtype == object else array)
    except (TypeError, ValueError) as error:
        raise UserError(f"x must hold numbers, in rows of one length: {error}") from None
