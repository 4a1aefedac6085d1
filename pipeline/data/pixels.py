"""Large images. They are held in 8 or 16 bits, become floats a batch at a time, and are read flat only once reduced.

Any other example is float32 throughout. Pixels run from 0 to 1, or to 255 in 8 bits.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline.data.settings import SMALL_SIDE

COARSE_SIDE = 32
CHUNK_VALUES = 2**22


def is_large(shape: Sequence[int]) -> bool:
    """Of one example."""
    return len(shape) == 3 and max(shape[1:]) > SMALL_SIDE


def floats(x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return (x / 255 if x.dtype == torch.uint8 else x).to(dtype)


def reduced_size(shape: Sequence[int], side: int) -> tuple[int, int]:
    factor = min(1.0, side / max(shape[-2:]))
    return max(1, round(shape[-2] * factor)), max(1, round(shape[-1] * factor))


def coarse_shape(shape: Sequence[int]) -> tuple[int, ...]:
    return (shape[0], *reduced_size(shape, COARSE_SIDE)) if is_large(shape) else tuple(shape)


def flat(x: Tensor, leading: int = 1) -> Tensor:
    """Each example as a row of floats, after that many axes."""
    x, shape = x if x.dtype == torch.bfloat16 else floats(x), x.shape[leading:]
    if is_large(shape):
        pooled = torch.nn.functional.adaptive_avg_pool2d(x.reshape(-1, *shape), reduced_size(shape, COARSE_SIDE))
        x = pooled.unflatten(0, x.shape[:leading])
    return x.flatten(leading)


def flat_rows(x: np.ndarray) -> np.ndarray:
    if not is_large(x.shape[1:]):
        return x.reshape(len(x), -1)
    return np.concatenate([flat(torch.tensor(part)).numpy() for part in chunks(x)])


def in_batches(x: Tensor, most: int = 1000) -> tuple[Tensor, ...]:
    """Of at most `most` examples, and fewer where those are large."""
    return x.split(max(1, min(most, CHUNK_VALUES // x.shape[1:].numel())))


def chunks(x: np.ndarray) -> list[np.ndarray]:
    return np.array_split(x, max(1, min(len(x), x.size // CHUNK_VALUES)))
