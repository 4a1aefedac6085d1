"""The part of a training loop that all studies share: device, precision, graphs, curves, progress, checkpoints."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.files import replacing
from pipeline.pack.graph import Graphed, Replayed, Step
from pipeline.pack.heap import keep_heap
from pipeline.pack.modules import Modules
from pipeline.pack.precision import has_bf16
from pipeline.pack.steady import steadied
from pipeline.run import Row


def member_rows(columns: Mapping[str, Tensor]) -> list[Row]:
    """{name: (members,)} -> a row for each member."""
    return [dict(zip(columns, values)) for values in zip(*(column.tolist() for column in columns.values()))]


class Loop:
    """One pack's trip through training. `Loop()` suits any script; the sweep adds the rest."""

    def __init__(
        self,
        device: torch.device | str = "cpu",
        checkpoint: Path | None = None,
        checkpoint_seconds: float = 60.0,
        on_step: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        keep_heap()
        self.device = torch.device(device)
        self.dtype = torch.float32
        self.replayer: Callable[[Step], Replayed] | None = Graphed if self.device.type == "cuda" else None
        self.has_replayed = False
        self.curves: dict[int, list[Row]] = defaultdict(list)
        self.on_step = on_step
        self._checkpoint, self._checkpoint_seconds = checkpoint, checkpoint_seconds
        self._saved_at = time.monotonic()
        self._phases: dict[str, Any] = {}
        self.resumed = False
        if checkpoint and checkpoint.exists():
            self._restore(checkpoint)

    def use_precision(self, precision: str) -> None:
        """`auto` runs matrix products in bf16 where the hardware has it."""
        self.dtype = torch.bfloat16 if precision == "auto" and has_bf16(self.device) else torch.float32

    def tensor(self, array: np.ndarray) -> Tensor:
        with warnings.catch_warnings(action="ignore"):  # arrays shared between workers are read-only
            return torch.as_tensor(array, device=self.device)

    def scalar(self, value: float) -> Tensor:
        """A step's argument. It is filled in on the device, as a copy would wait."""
        return torch.full((), value, dtype=torch.float32, device=self.device)

    def captured(self, step: Step, *models: nn.Module) -> Step:
        """On a GPU the step is replayed from a CUDA graph, if the `torch.nn` modules within `models` allow it."""
        if self.replayer is None:
            return step
        parts = [part for model in models for part in model.modules() if isinstance(part, Modules)]
        ahead = [drawing for part in parts if (drawing := steadied(part, self.dtype))]
        replayed = self.replayer(step) if len(ahead) == len(parts) else step

        def with_draws(*inputs: Tensor) -> Any:
            with ExitStack() as stack:
                for drawing in ahead:
                    stack.enter_context(drawing.step())
                output = replayed(*inputs)
            self.has_replayed |= isinstance(replayed, Replayed) and replayed.replay is not None
            return output

        return with_draws

    def record(self, step: int, rows: Sequence[Row]) -> None:
        for member, row in enumerate(rows):
            self.curves[member].append({"step": step, **row})

    def steps(self, phase: str, total: int, *stateful: Any) -> Iterator[int]:
        """range(total), resumed from the checkpoint. `stateful` are the modules and optimisers it changes."""
        start, states = self._phases.get(phase, (0, []))
        for item, state in zip(stateful, states):
            item.load_state_dict(state)
        for step in range(start, total):
            yield step
            due = self._checkpoint and time.monotonic() - self._saved_at > self._checkpoint_seconds
            if due or step + 1 == total:
                self._phases[phase] = (step + 1, [item.state_dict() for item in stateful])
            if due and self._checkpoint:
                with replacing(self._checkpoint) as file:
                    torch.save({"phases": self._phases, "curves": dict(self.curves)}, file)
                self._saved_at = time.monotonic()
            self.on_step((step + 1) / total)

    def _restore(self, checkpoint: Path) -> None:
        try:
            saved = torch.load(checkpoint, map_location=self.device, weights_only=True)
        except (RuntimeError, EOFError, OSError):
            return  # a damaged checkpoint costs its progress, not the sweep
        self._phases, self.resumed = saved["phases"], True
        self.curves.update(saved["curves"])
