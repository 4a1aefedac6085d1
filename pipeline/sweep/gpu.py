"""A pack's GPU: that torch can use it, that fp32 is fp32 on it, and what its errors mean."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pipeline.errors import UserError

NO_MEMORY = re.compile(r"can't allocate memory|STATUS_ALLOC_FAILED|CUDA error: out of memory")
CUDA_ERROR = re.compile(r"CUDA (driver )?error|CU(BLAS|DNN|SOLVER)_STATUS_|cuDNN error")


def check_gpu() -> None:
    """By running a kernel, since torch also sees a GPU for which its build has none."""
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except (AssertionError, RuntimeError) as error:  # a build without CUDA asserts
        build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
        raise UserError(
            f"node {platform.node()} has a GPU that torch {torch.__version__}, built {build}, cannot use: "
            f"{str(error).strip().splitlines()[0].rstrip('.')}. Mend its torch or its driver, or set "
            "cluster.gpus_per_pack to 0 for CPUs"
        ) from None


@contextmanager
def without_tf32() -> Iterator[None]:
    """cuDNN rounds fp32 products to 10 bits by default, and a notebook may have asked that of all products."""
    cudnn: Any = torch.backends.cudnn
    kinds = cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul

    def set_all(precisions: list[str]) -> None:
        cudnn.allow_tf32 = precisions[0] == "tf32"  # the older switch, which raises when read if it disagrees
        for kind, precision in zip(kinds, precisions):
            kind.fp32_precision = precision

    before = [kind.fp32_precision for kind in kinds]
    set_all(["ieee"] * len(kinds))
    try:
        yield
    finally:
        set_all(before)


def lacks_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(NO_MEMORY.search(str(error)))


def spoils_process(error: BaseException) -> bool:
    """After most CUDA errors, every later call in the process fails too."""
    error = error.__cause__ or error  # of a user's function, it comes wrapped
    return isinstance(error, RuntimeError) and bool(CUDA_ERROR.search(str(error)))
