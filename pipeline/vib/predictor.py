"""The recommended model as a safetensors file, and as a plain `torch.nn` module."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.data.dataset import Dataset
from pipeline.data.mismatch import as_in_training
from pipeline.model_files import model_bytes, read_model
from pipeline.vib.bottleneck import Bottleneck
from pipeline.vib.model import centred


class Predictor(nn.Module):
    """Classifies raw examples by the mean of z."""

    def __init__(self, sizes: list[int], bottleneck: int, about: Mapping[str, Any]) -> None:
        super().__init__()
        self.classes: list[str] = about["classes"]
        self.beta: float = about["beta"]
        self.recommended: bool = about.get("recommended", True)  # format 1 recommended whatever it saved
        self.about = about
        self.body = nn.Sequential(*(m for pair in itertools.pairwise(sizes) for m in (nn.Linear(*pair), nn.ReLU())))
        self.bottleneck = Bottleneck(sizes[-1], bottleneck)
        self.decoder = nn.Linear(bottleneck, len(self.classes))

    def forward(self, x: Tensor) -> Tensor:
        """Logits of prepared examples."""
        return self.decoder(self._z(x))

    @torch.no_grad()
    def encode(self, raw: Any) -> np.ndarray:
        """The mean of z, from a DataFrame, an array, or the path of a file or folder like the study's data."""
        return self._z(self._prepared(raw)).cpu().numpy()

    @torch.no_grad()
    def predict_proba(self, raw: Any) -> np.ndarray:
        """(examples, classes)"""
        return self(self._prepared(raw)).softmax(-1).cpu().numpy()

    def predict(self, raw: Any) -> np.ndarray:
        """Class names."""
        return np.array(self.classes)[self.predict_proba(raw).argmax(1)]

    def _prepared(self, raw: Any) -> Tensor:
        return torch.from_numpy(as_in_training(self.about["encoding"], raw)).to(self.decoder.weight.device)

    def _z(self, x: Tensor) -> Tensor:
        return self.bottleneck(self.body(centred(x.flatten(1), self.about["kind"] == "image")))[0]


def serialise(member: Mapping[str, np.ndarray], data: Dataset, beta: float, recommended: bool) -> bytes:
    """From one member's weights, as its pack names them."""
    depth = sum(name.startswith("encoder") for name in member) // 2 - 1
    names = {f"encoder.layers.{number}": f"body.{2 * number}" for number in range(depth)}
    names |= {f"encoder.layers.{depth}": "bottleneck.head", "decoder.layers.0": "decoder"}
    weights = {}
    for packed, plain in names.items():
        weights[f"{plain}.weight"] = np.ascontiguousarray(member[f"{packed}.weight"].T)
        weights[f"{plain}.bias"] = member[f"{packed}.bias"][0]
    sizes = [member[f"encoder.layers.{number}.weight"].shape[0] for number in range(depth + 1)]
    about = {"sizes": sizes, "beta": beta, "kind": data.kind, "classes": data.classes, "encoding": data.encoding}
    return model_bytes(weights, about | {"recommended": recommended})


def load(path: str | Path) -> Predictor:
    """Opens results/vib/model.safetensors."""
    weights, about = read_model(path, "beta", "VIB model")
    with torch.device("meta"):
        model = Predictor(about["sizes"], weights["decoder.weight"].shape[1], about)
    model.load_state_dict(weights, assign=True)
    return model.eval()
