"""The recommended model as a safetensors file, and as a plain `torch.nn` module."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.data.dataset import Dataset
from pipeline.data.encoding import encode
from pipeline.data.mismatch import check_match
from pipeline.vib.bottleneck import Bottleneck
from pipeline.vib.model import centred


class Predictor(nn.Module):
    """Classifies raw examples by the mean of z."""

    def __init__(self, sizes: list[int], bottleneck: int, about: Mapping[str, Any]) -> None:
        super().__init__()
        self.classes: list[str] = about["classes"]
        self.beta: float = about["beta"]
        self.about = about
        self.body = nn.Sequential(*(m for pair in itertools.pairwise(sizes) for m in (nn.Linear(*pair), nn.ReLU())))
        self.bottleneck = Bottleneck(sizes[-1], bottleneck)
        self.decoder = nn.Linear(bottleneck, len(self.classes))

    def forward(self, x: Tensor) -> Tensor:
        """Logits of prepared examples."""
        z, _ = self.bottleneck(self.body(centred(x.flatten(1), self.about["kind"] == "image")))
        return self.decoder(z)

    @torch.no_grad()
    def predict_proba(self, raw: Any) -> np.ndarray:
        """(examples, classes), from a DataFrame, an array, or the path of a file or folder like the study's data."""
        if isinstance(raw, str | Path):
            from pipeline.data.new_examples import read_examples  # a bare training box lacks the readers' libraries

            raw = read_examples(Path(raw).expanduser(), self.about["encoding"])
        check_match(self.about["encoding"], raw)
        x = torch.from_numpy(encode(self.about["encoding"], raw)).to(self.decoder.weight.device)
        return self(x).softmax(-1).cpu().numpy()

    def predict(self, raw: Any) -> np.ndarray:
        """Class names."""
        return np.array(self.classes)[self.predict_proba(raw).argmax(1)]


def serialise(member: Mapping[str, np.ndarray], data: Dataset, beta: float) -> bytes:
    """From one member's weights, as its pack names them."""
    from safetensors.numpy import save  # a bare training box needs only torch and NumPy

    depth = sum(name.startswith("encoder") for name in member) // 2 - 1
    names = {f"encoder.layers.{number}": f"body.{2 * number}" for number in range(depth)}
    names |= {f"encoder.layers.{depth}": "bottleneck.head", "decoder.layers.0": "decoder"}
    weights = {}
    for packed, plain in names.items():
        weights[f"{plain}.weight"] = np.ascontiguousarray(member[f"{packed}.weight"].T)
        weights[f"{plain}.bias"] = member[f"{packed}.bias"][0]
    sizes = [member[f"encoder.layers.{number}.weight"].shape[0] for number in range(depth + 1)]
    about = {"sizes": sizes, "beta": beta, "kind": data.kind, "classes": data.classes, "encoding": data.encoding}
    return save(weights, {"infosweep": json.dumps(about)})


def load(path: str | Path) -> Predictor:
    """Opens results/vib/model.safetensors."""
    from safetensors import safe_open
    from safetensors.torch import load_file

    with safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["infosweep"])
    weights = load_file(path)
    with torch.device("meta"):
        model = Predictor(about["sizes"], weights["decoder.weight"].shape[1], about)
    model.load_state_dict(weights, assign=True)
    return model.eval()
