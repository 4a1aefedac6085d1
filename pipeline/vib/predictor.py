"""The recommended model as a safetensors file, and as a plain `torch.nn` module."""

import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.data.dataset import Dataset
from pipeline.data.mismatch import Preparer
from pipeline.data.pixels import in_batches
from pipeline.errors import UserError
from pipeline.model_files import model_bytes, read_model
from pipeline.pack.modules import Start
from pipeline.pack.saved import rebuilt, saved_module
from pipeline.vib.bottleneck import Bottleneck
from pipeline.vib.model import centred
from pipeline.vib.settings import Design


class Predictor(nn.Module):
    """Predicts for raw examples by the mean of z. `module` is the trained convolutions or module of your own."""

    def __init__(
        self, weights: Mapping[str, Tensor], about: Mapping[str, Any], function: Callable | None, embed: Callable | None
    ) -> None:
        super().__init__()
        self.classes: list[str] = about["classes"]
        self.beta: float = about["beta"]
        self.recommended: bool = about.get("recommended", True)  # format 1 recommended whatever it saved
        self.about, self._prepared = about, Preparer(about["encoding"], embed)
        sizes, size = about["sizes"], len(weights["bottleneck.head.bias"]) // 2
        with torch.device("meta"):
            self.body = nn.Sequential(*(m for pair in itertools.pairwise(sizes) for m in (nn.Linear(*pair), nn.ReLU())))
            self.bottleneck = Bottleneck(sizes[-1], size)
            self.decoder = nn.Linear(size, len(weights["decoder.bias"])) if "decoder.bias" in weights else None
        self.load_state_dict({name: weights[name] for name in self.state_dict()}, assign=True)
        self.module = rebuilt(about["module"], weights, "module.", function) if "module" in about else None

    def forward(self, x: Tensor) -> Tensor:
        """Logits of prepared examples, or a column of numbers in the label's own unit."""
        if self.decoder is None:
            raise UserError("this model was trained without labels, so it predicts none. It has `encode`")
        outputs, target = self.decoder(self._z(x)), self.about.get("target")
        return outputs * target["scale"] + target["mean"] if target else outputs

    def encode(self, raw: Any) -> np.ndarray:
        """The mean of z, from a DataFrame, an array, or the path of a file or folder like the study's data."""
        return self._applied(self._z, raw).numpy()

    def predict_proba(self, raw: Any) -> np.ndarray:
        """(examples, classes)"""
        if self.about.get("target"):
            raise UserError("this model predicts a number, and so no probabilities")
        return self._applied(self, raw).softmax(-1).numpy()

    def predict(self, raw: Any) -> np.ndarray:
        """Class names, or numbers."""
        if self.about.get("target"):
            return self._applied(self, raw).numpy().ravel()
        return np.array(self.classes)[self.predict_proba(raw).argmax(1)]

    @torch.no_grad()
    def _applied(self, function: Callable[[Tensor], Tensor], raw: Any) -> Tensor:
        x, device = self._prepared(raw), self.bottleneck.head.weight.device
        return torch.cat([function(part.to(device)).cpu() for part in in_batches(x)])

    def _z(self, x: Tensor) -> Tensor:
        if self.about.get("centres", self.about["kind"] == "image"):
            x = centred(x)
        features = x if self.module is None else self.module(x)
        return self.bottleneck(self.body(features.reshape(len(x), self.about["sizes"][0])))[0]


def serialise(
    member: Mapping[str, np.ndarray], data: Dataset, design: Design, start: Start | None, beta: float, recommended: bool
) -> bytes:
    """From one member's weights, as its pack names them. A β-VAE's decoder is left out."""
    depth = sum(name.startswith("encoder") for name in member) // 2 - 1
    names = {f"encoder.layers.{number}": f"body.{2 * number}" for number in range(depth)}
    names[f"encoder.layers.{depth}"] = "bottleneck.head"
    if design.task != "reconstruct":
        names["decoder.layers.0"] = "decoder"
    weights = {}
    for packed, plain in names.items():
        weights[f"{plain}.weight"] = np.ascontiguousarray(member[f"{packed}.weight"].T)
        weights[f"{plain}.bias"] = member[f"{packed}.bias"][0]
    sizes = [member[f"encoder.layers.{number}.weight"].shape[0] for number in range(depth + 1)]
    about = {"sizes": sizes, "beta": beta, "kind": data.kind, "classes": data.classes, "encoding": data.encoding}
    about |= {"recommended": recommended, "target": data.target}
    about["centres"] = data.kind == "image" and design.encoder != "own"
    if start:
        about["module"], of_module = saved_module(start, member, "body.module.", "module.")
        weights |= of_module
    return model_bytes(weights, about)


def load(path: str | Path, encoder: Callable | None = None, embed: Callable | None = None) -> Predictor:
    """Opens results/vib/model.safetensors. `encoder` and `embed` are your own functions, if the study had any."""
    return Predictor(*read_model(path, "beta", "VIB model"), encoder, embed).eval()
