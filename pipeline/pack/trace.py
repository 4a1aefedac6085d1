"""The operations that some code dispatches, as a CUDA graph would hold them. It works on any device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # where torch's docs have it
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
WITHOUT_KERNEL = (aten._unsafe_view, aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
WITH_HOST = (aten.lift_fresh, aten._linalg_check_errors)  # a tensor made of Python's numbers; a status that is read
READING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@dataclass(frozen=True)
class Operation:
    function: Callable
    args: tuple
    kwargs: dict[str, Any]
    results: Any

    @property
    def signature(self) -> str:
        """All that a graph fixes."""
        return f"{self.function} {tree_map_only(Tensor, lambda tensor: tensor.shape, (self.args, self.kwargs))}"

    @property
    def devices(self) -> set[str]:
        """Of its results."""
        return {result.device.type for result in tree_leaves(self.results) if isinstance(result, Tensor)}

    def repeat(self) -> None:
        """On the same memory as before."""
        for kept, new in zip(tree_leaves(self.results), tree_leaves(self.function(*self.args, **self.kwargs))):
            if isinstance(kept, Tensor):
                kept.copy_(new)


class Trace(TorchDispatchMode):
    """`operations` are those that launch a kernel. `waits` names those that would wait for a GPU."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.waits: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        results = func(*args, **kwargs or {})
        if _waits(func, args):
            self.waits.append(str(func))
        if not (func.is_view or torch.Tag.inplace_view in func.tags or func.overloadpacket in WITHOUT_KERNEL):
            self.operations.append(
                Operation(func, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, results)))
            )
        return results


def _waits(func: Any, args: tuple) -> bool:
    if func.overloadpacket in INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return func.overloadpacket in WITH_HOST or bool(READING & set(func.tags))
