"""Reads from the code of a model's forward pass which activation follows each layer, where there is no example."""

from dataclasses import dataclass
from typing import Any

from torch import fx, nn
from torch.nn.modules import activation as torch_activations
from torch.nn.utils import fusion

from pipeline.ei.channel import CELLS, CONVOLUTIONS
from pipeline.ei.moments import Seen
from pipeline.errors import UserError

MEASURED = (nn.Linear, *CONVOLUTIONS, *CELLS)
FEEDS = "no activation follows directly: it feeds"
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
TRANSPARENT = ("dropout", "identity", "flatten", "unflatten", "view", "reshape", "contiguous", "squeeze", "unsqueeze")
ACTIVATION_TYPES = {
    name.lower(): getattr(nn, name) for name in torch_activations.__all__ if name != "MultiheadAttention"
}


@dataclass(frozen=True)
class Step:
    layer: nn.Module
    activation: nn.Module
    note: str | None = None
    seen: Seen | None = None  # on an example


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, MEASURED) or super().is_leaf_module(module, name)


def traced_steps(model: nn.Module) -> dict[str, Step]:
    """By layer name, in the order of the forward pass. The model must be in eval mode."""
    if isinstance(model, MEASURED):
        return {"": Step(model, nn.Identity())}
    try:
        graph = _Tracer().trace(model)
    except (fx.proxy.TraceError, TypeError, RuntimeError, NotImplementedError) as error:
        raise UserError(f"the model's activations cannot be traced ({error}): give `example`") from None

    def module(node: fx.Node) -> nn.Module | None:
        return model.get_submodule(str(node.target)) if node.op == "call_module" else None

    def name_of(node: fx.Node) -> str:
        name = getattr(node.target, "__name__", node.target) if module(node) is None else type(module(node)).__name__
        return str(name).lower().replace("_", "")

    def follow(node: fx.Node, layer: nn.Module, note: str | None) -> Step:
        users = [user for user in node.users if name_of(user) not in ("size", "getattr")]
        if isinstance(layer, CELLS) or [user.op for user in users] in ([], ["output"]):
            return Step(layer, nn.Identity(), note)
        after, name = module(users[0]), name_of(users[0])
        if len(users) == 1:
            if name in TRANSPARENT or name.startswith("dropout"):
                return follow(users[0], layer, note)
            if isinstance(after, BATCH_NORMS) and after.track_running_stats and module(node) is layer:
                fuse: Any = fusion.fuse_linear_bn_eval if isinstance(layer, nn.Linear) else fusion.fuse_conv_bn_eval
                return follow(users[0], fuse(layer, after), "with its batch norm")
            if name in ACTIVATION_TYPES and not any(isinstance(a, fx.Node) for a in users[0].args[1:]):
                options = {key: value for key, value in users[0].kwargs.items() if key not in ("_stacklevel", "dtype")}
                return Step(layer, after or ACTIVATION_TYPES[name](*users[0].args[1:], **options), note)
        return Step(layer, nn.Identity(), f"{FEEDS} {', '.join(map(name_of, users))}")

    layers = {node: layer for node in graph.nodes if isinstance(layer := module(node), MEASURED)}
    return {str(node.target): follow(node, layer, None) for node, layer in layers.items()}
