"""The part of a training loop that all studies share: device, precision, curves, progress, checkpoints."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.files import replacing
from pipeline.pack.heap import keep_heap
from pipeline.run import Row


def has_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only the real instructions count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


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
