"""Torch functions that `vmap` lacks, or draws for in another order, in a form that it takes.

A module is mapped only if a trial step shows the same features and gradients as without.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

State = tuple[Tensor, ...]


@contextmanager
def mapping() -> Iterator[None]:
    # Fused attention has no rule for vmap. Other functions without one are looped, and warn of it at every call.
    with sdpa_kernel(SDPBackend.MATH), _Rewriting(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        yield


class _Rewriting(TorchFunctionMode):
    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        return REWRITTEN.get(func, func)(*args, **kwargs or {})


def _dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Plain torch fills the mask in the order of x's memory."""
    if not (training and p):
        return x
    order = sorted(range(x.ndim), key=lambda axis: -x.stride()[axis])
    mask = functional.dropout(torch.ones([x.shape[axis] for axis in order], dtype=x.dtype, device=x.device), p)
    mask = mask.permute([order.index(axis) for axis in range(x.ndim)])
    return x.mul_(mask) if inplace else x * mask


def _gru_step(given: Tensor, own: Tensor, state: State) -> State:
    size = state[0].shape[-1]
    (given_gates, given_new), (own_gates, own_new) = (part.split([2 * size, size], -1) for part in (given, own))
    reset, update = (given_gates + own_gates).sigmoid().chunk(2, -1)
    new = (given_new + reset * own_new).tanh()
    return (new + update * (state[0] - new),)


def _lstm_step(given: Tensor, own: Tensor, state: State) -> State:
    let_in, keep, new, let_out = (given + own).chunk(4, -1)
    cell = keep.sigmoid() * state[1] + let_in.sigmoid() * new.tanh()
    return let_out.sigmoid() * cell.tanh(), cell


def _recurrent(step: Callable[[Tensor, Tensor, State], State]) -> Callable:
    """With the arguments and results of `torch.gru` and `torch.lstm`."""

    def run(
        x: Tensor,
        first: Any,
        weights: Sequence[Tensor],
        has_biases: bool,
        layers: int,
        dropout: float,
        training: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        x, directions, lasts = x.transpose(0, 1) if batch_first else x, 1 + bidirectional, []
        each = len(weights) // (layers * directions)
        for layer in range(layers):
            outputs = []
            for direction in range(directions):
                number = layer * directions + direction
                of_input, of_state, *biases = weights[number * each : (number + 1) * each]
                input_bias, state_bias = biases or (None, None)
                state = tuple(part[number] for part in ([first] if isinstance(first, Tensor) else first))
                given, found = functional.linear(x, of_input, input_bias).unbind(), []
                for now in reversed(given) if direction else given:
                    state = step(now, functional.linear(state[0], of_state, state_bias), state)
                    found.append(state[0])
                outputs.append(torch.stack(found[::-1] if direction else found))
                lasts.append(state)
            x = _dropout(torch.cat(outputs, 2), dropout, training and layer < layers - 1)
        return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*lasts))

    return run


REWRITTEN: dict[Callable, Callable] = {
    functional.dropout: _dropout,
    torch.gru: _recurrent(_gru_step),
    torch.lstm: _recurrent(_lstm_step),
}
