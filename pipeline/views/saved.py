"""The chosen views and their encoder as a safetensors file, and as a module."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from pipeline.data.dataset import Dataset
from pipeline.data.mismatch import as_in_training
from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.model_files import model_bytes, read_model
from pipeline.pack.random import Seeds
from pipeline.settings import parse, plain
from pipeline.views.encoders import Encoders
from pipeline.views.families import Examples, Family, Pair, Views, family_of
from pipeline.views.generator import ViewGenerator
from pipeline.views.settings import Custom, Design, Families, Member, Training

CHUNK = 1000  # examples that are encoded at once


class ViewsModel(nn.Module):
    """`views` and `encode` take raw examples and give arrays. `draw` and a call take the tensors of `prepare`."""

    def __init__(self, weights: Mapping[str, Tensor], about: Mapping[str, Any], function: Callable | None) -> None:
        super().__init__()
        self.family: str = about["family"]
        self.setting: Any = about["setting"]
        self.recommended: bool = about["recommended"]
        self.about, self._function, self._setting = about, function, self.setting
        if not about["function"]:
            (self._setting,) = getattr(parse(Families, {self.family: [self.setting]}), self.family)

        one = Seeds([0])
        self.encoders = Encoders(one, "", about["shapes"], Training(**about["training"]))
        self.generator = ViewGenerator(one, about["shape"][0]) if "generator.turn" in weights else None
        for name in weights.keys() & {"mean", "matrix"}:
            self.register_buffer(name, weights[name])
        self.load_state_dict(weights)

    def views(self, raw: Any, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Two views of each example, from a DataFrame, an array, or the path of a file or folder like the study's."""
        first, second = self.draw(self.prepare(raw), seed)
        return first.cpu().numpy(), second.cpu().numpy()

    @torch.no_grad()
    def encode(self, raw: Any) -> np.ndarray:
        """The features that the study's probe read."""
        return torch.cat([self(part) for part in self.prepare(raw).split(CHUNK)]).cpu().numpy()

    @torch.no_grad()
    def prepare(self, raw: Any) -> Tensor:
        """All that is done once for each example: scaling, and a family's colour space or learned map."""
        x = torch.from_numpy(as_in_training(self.about["encoding"], raw)).to(next(self.parameters()).device)
        x = self._family.prepare(x, self._setting, dict(self.named_buffers(recurse=False)))
        return x if self.generator is None else self.generator.frozen([x])[0]

    def draw(self, x: Tensor, seed: int | None = None) -> Pair:
        """Fresh views of prepared examples. Without a seed they follow torch's global generator."""
        if self.family == "mask" and len(x) < 2:
            raise UserError("these views swap cells between the rows of a batch, so they need more than one row")
        seed = int(torch.randint(2**31, ())) if seed is None else seed
        return self._views(x).draw(x, Generator(x.device).manual_seed(seed))

    def forward(self, x: Tensor) -> Tensor:
        """Features of prepared examples."""
        whole_example = self.about["function"] and len(self.about["shapes"]) == 1
        seen = (x,) if whole_example else self._views(x).whole(x, Generator(x.device).manual_seed(0))
        return torch.cat(self.encoders(*(view.unsqueeze(0) for view in seen)), 2).squeeze(0)

    @property
    def _family(self) -> Family:
        """Looked up on use, as it could not be pickled."""
        if not self.about["function"]:
            return family_of(self.family, None)
        given = Code.parse(self._function or self._missing_function)
        return family_of(self.family, Custom(given, (self.setting,), shared_encoder=len(self.about["shapes"]) == 1))

    def _views(self, x: Tensor) -> Views:
        return self._family.views(self._setting, Examples(x))

    def _missing_function(self, *arguments: Any) -> None:
        raise UserError(
            f"these views are your own, {self.about['function']}, and a model file runs no code. "
            "Give the function: load(path, function=...)"
        )


def serialise(
    arrays: Mapping[str, np.ndarray], design: Design, member: Member, data: Dataset, recommended: bool
) -> bytes:
    """From the arrays of a final run."""
    sides = ("first", "second") if "encoders.heads.1.weight" in arrays else ("first",)
    about = {
        "family": design.family,
        "setting": plain(member.setting),
        "function": design.custom and str(design.custom.function),
        "recommended": recommended,
        "training": {name: getattr(design, name) for name in ("encoder", "hidden", "code", "temperature")},
        "shapes": [arrays[side].shape[1:] for side in sides],
        "shape": data.shape,
        "encoding": data.encoding,
    }
    return model_bytes({name: array for name, array in arrays.items() if name not in ("first", "second")}, about)


def load(path: str | Path, function: Callable | None = None) -> ViewsModel:
    """Opens results/views/model.safetensors. `function` is that of your own family, if the views are of one."""
    return ViewsModel(*read_model(path, "family", "views model"), function).eval()
