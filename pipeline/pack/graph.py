"""A training step that is recorded once, and then replayed with no Python in between.

A step is a function of tensors alone: all that differs from one call to the next is among its arguments, or in tensors
that it changes in place. It draws nothing, and reads no value back. Its next call may overwrite what it returns.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Step = Callable[..., Any]
WARM_UP_CALLS = 3  # in which libraries make their handles, and constants are cached


class NotCapturable(Exception):
    """CUDA refused an operation of the step. The pack must start again, without graphs."""


class Replayed(ABC):
    def __init__(self, step: Step) -> None:
        self.step, self.calls = step, 0
        self.inputs: list[Tensor] = []
        self.output: Any = None
        self.replay: Callable[[], None] | None = None

    def __call__(self, *inputs: Tensor) -> Any:
        self.calls += 1
        if self.calls <= WARM_UP_CALLS:
            return self.warm_up(inputs)
        if self.calls == WARM_UP_CALLS + 1:
            self.inputs = [tensor.clone() for tensor in inputs]
            self.record()
        elif self.replay:
            for kept, new in zip(self.inputs, inputs, strict=True):
                kept.copy_(new)
            self.replay()
        else:
            return self.step(*inputs)
        return self.output

    def warm_up(self, inputs: Sequence[Tensor]) -> Any:
        return self.step(*inputs)

    @abstractmethod
    def record(self) -> None:
        """Takes one step on `inputs` and sets `output`. Sets `replay` too, unless the step must stay eager."""


class Graphed(Replayed):
    """In a CUDA graph. A step that waits for the device would spoil the capture, and stays eager."""

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self.stream, self.waits = torch.cuda.Stream(), False

    def warm_up(self, inputs: Sequence[Tensor]) -> Any:
        main, mode = torch.cuda.current_stream(), torch.cuda.get_sync_debug_mode()
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream), warnings.catch_warnings(record=True, action="always") as heard:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                output = self.step(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        main.wait_stream(self.stream)
        self.waits = any("called a synchronizing" in str(warning.message) for warning in heard or ())
        return output

    def record(self) -> None:
        if self.waits:
            self.output = self.step(*self.inputs)
            return
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the stream, which a capture that fails at its end does not. Only this thread
            # is held to the rules of a capture: in a notebook, others may be using the GPU.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"),
            ):
                self.output = self.step(*self.inputs)
        except RuntimeError as error:  # the same step has just run eagerly
            raise NotCapturable from error
        self.replay = graph.replay
        self.replay()  # a capture runs no kernel
