"""The chosen views and their encoder as a safetensors file, and as a module."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.data.dataset import Dataset
from pipeline.data.mismatch import Preparer
from pipeline.data.pixels import in_batches
from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.model_files import model_bytes, read_model
from pipeline.pack.modules import set_tensors
from pipeline.pack.random import Seeds
from pipeline.pack.saved import rebuilt, saved_module
from pipeline.run import Finished
from pipeline.settings import parse, plain
from pipeline.views.encoders import LAYERS, Encoders
from pipeline.views.families import Examples, Family, Pair, family_of
from pipeline.views.generator import ViewGenerator
from pipeline.views.settings import Custom, Families, Training


class Alone(nn.Module):
    """A plain module as a pack of one."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x[0]).reshape(1, x.shape[1], -1)


class ViewsModel(nn.Module):
    """`views` and `encode` take raw examples and give arrays. `draw` and a call take the tensors of `prepare`."""

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        about: Mapping[str, Any],
        function: Callable | None,
        encoder: Callable | None,
        embed: Callable | None,
    ) -> None:
        super().__init__()
        self.family: str = about["family"]
        self.setting: Any = about["setting"]
        self.recommended: bool = about["recommended"]
        self.about, self._function, self._setting = about, function, self.setting
        if not about["function"]:
            (self._setting,) = getattr(parse(Families, {self.family: [self.setting]}), self.family)
        self._prepared = Preparer(about["encoding"], embed)
        self.backbone = self._prepared.embedder if about["views_before_backbone"] else None

        one, modules = Seeds([0]), []
        for side, record in enumerate(about["modules"]):
            modules.append((Alone(rebuilt(record, weights, _prefix(side), encoder)), record["features"]))
        self.encoders = Encoders(one, "", about["shapes"], Training(**about["training"]), about["layers"], modules)
        self.generator = ViewGenerator(one, about["shape"][0]) if "generator.turn" in weights else None
        for name in weights.keys() & {"mean", "matrix"}:
            self.register_buffer(name, weights[name])
        set_tensors(self, weights)

    @property
    def modules_of_sides(self) -> list[nn.Module]:
        """The trained convolutions or modules of your own: one, or one for each view."""
        return [first.get_submodule("module") for first in self.encoders.firsts]

    def views(self, raw: Any, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Two views of each example, from a DataFrame, an array, or the path of a file or folder like the study's."""
        first, second = self.draw(self.prepare(raw), seed)
        return first.cpu().numpy(), second.cpu().numpy()

    @torch.no_grad()
    def encode(self, raw: Any) -> np.ndarray:
        """The features that the study's probe read."""
        return torch.cat([self(part) for part in in_batches(self.prepare(raw))]).cpu().numpy()

    @torch.no_grad()
    def prepare(self, raw: Any) -> Tensor:
        """All that is done once for each example: scaling, and a family's colour space or learned map."""
        x = self._prepared(raw) if self.backbone is None else self._prepared.pictures(raw)
        x = x.to(next(self.parameters()).device)
        x = self._family.prepare(x, self._setting, dict(self.named_buffers(recurse=False)))
        return x if self.generator is None else self.generator.frozen(x.unsqueeze(0))[0]

    def draw(self, x: Tensor, seed: int | None = None) -> Pair:
        """Fresh views of prepared examples. Without a seed they follow torch's global generator."""
        if self.family == "mask" and len(x) < 2:
            raise UserError("these views swap cells between the rows of a batch, so they need more than one row")
        seed = int(torch.randint(2**31, ())) if seed is None else seed
        first, second = self._viewed("draw", x, seed)
        return first[0], second[0]

    def forward(self, x: Tensor) -> Tensor:
        """Features of prepared examples."""
        if self.backbone is not None:
            from pipeline.data.embedding import standardised

            return self.encoders(standardised(self.about["encoding"], self.backbone(x)).unsqueeze(0))[0].squeeze(0)
        whole_example = self.about["function"] and len(self.about["shapes"]) == 1
        seen = (x.unsqueeze(0),) if whole_example else self._viewed("whole", x, 0)
        return torch.cat(self.encoders(*seen), 2).squeeze(0)

    @property
    def _family(self) -> Family:
        """Looked up on use, as it could not be pickled."""
        if not self.about["function"]:
            return family_of(self.family, None)
        given = Code.parse(self._function or self._missing_function)
        return family_of(self.family, Custom(given, (self.setting,), shared_encoder=len(self.about["shapes"]) == 1))

    def _viewed(self, part: str, x: Tensor, seed: int) -> tuple[Tensor, ...]:
        """As a pack of one."""
        views = self._family.views([self._setting], Examples(x))
        return getattr(views, part)(x.unsqueeze(0), views.chance(Seeds([seed], x.device), "train views", 0, len(x)))

    def _missing_function(self, *arguments: Any) -> None:
        raise UserError(
            f"these views are your own, {self.about['function']}, and a model file runs no code. "
            "Give the function: load(path, function=...)"
        )


def _prefix(side: int) -> str:
    return f"encoders.firsts.{side}.module."


def serialise(final: Finished, data: Dataset, recommended: bool) -> bytes:
    design, shapes = final.run.shared, [row["shape"] for row in final.result.tables["shapes"]]
    starts = final.run.starts[: len(shapes)] if design.encoder != "mlp" else ()
    about: dict[str, Any] = {
        "family": design.family,
        "setting": plain(final.run.own.setting),
        "function": design.custom and str(design.custom.function),
        "recommended": recommended,
        "training": {name: getattr(design, name) for name in ("hidden", "code", "temperature")},
        "layers": LAYERS[design.encoder],
        "modules": [],
        "shapes": shapes,
        "shape": data.shape,
        "encoding": data.encoding,
        "views_before_backbone": data.train.embedded is not None,
    }
    weights = {name: array for name, array in final.arrays().items() if name not in ("first", "second")}
    for side, start in enumerate(starts):
        record, of_module = saved_module(start, weights, _prefix(side), _prefix(side))
        about["modules"].append(record)
        weights |= of_module
    return model_bytes(weights, about)


def load(
    path: str | Path, function: Callable | None = None, encoder: Callable | None = None, embed: Callable | None = None
) -> ViewsModel:
    """Opens results/views/model.safetensors. Give those of your own functions that made its views, encoder or data."""
    return ViewsModel(*read_model(path, "family", "views model"), function, encoder, embed).eval()
