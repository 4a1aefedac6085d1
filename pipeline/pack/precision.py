"""Which products a device is fast at."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch


def has_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only the real instructions count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@contextmanager
def fast_fp32() -> Iterator[None]:
    """Has oneDNN compute a CPU's fp32 products. On AMD's it is twice as fast as MKL, but for tiny ones.

    torch hands it only the products that may round to bf16, and oneDNN rounds them only on AMX.
    """
    with _products("bf16" if _onednn_keeps_fp32() else "ieee"):
        yield


@cache
def _onednn_keeps_fp32() -> bool:
    capabilities = torch.cpu.get_capabilities()
    if not capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"):
        return False
    values = torch.full((2, 256, 256), 1 + 2**-20)  # which bf16 and TF32 both round to 1
    with _products("bf16"):
        return torch.equal(values @ torch.eye(256).repeat(2, 1, 1), values)


@contextmanager
def _products(precision: str) -> Iterator[None]:
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, precision
    try:
        yield
    finally:
        matmul.fp32_precision = before
