"""One array in a .npy file. Python objects are never unpickled."""

from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.data.source import check_limits, check_values
from pipeline.errors import UserError


def load_npy(path: Path) -> np.ndarray:
    mapped = _mapped(path)
    check_limits(path, bytes=mapped.nbytes)
    check_values(path, mapped.shape, mapped.itemsize)
    return np.array(mapped, mapped.dtype.newbyteorder("="))


def holds_records(path: Path) -> bool:
    """With named fields, which make it a table."""
    return path.suffix.lower() == ".npy" and bool(_mapped(path).dtype.names)


def as_column(values: np.ndarray) -> pd.Series:
    return pd.Series(np.char.decode(values.ravel(), errors="replace") if values.dtype.kind == "S" else values.ravel())


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: Exception) -> UserError:
    if "object" in str(error).lower():
        return UserError(f"{path} holds Python objects, which are never unpickled: save numbers or plain strings")
    return UserError(f"{path} is no whole NumPy file: {error}")
