"""`data.embed`: a frozen model reads each example once, and the studies read its features as a table.

The recipe of such data is that of the model's input, with a part `embed`: the model, a digest of its weights, the
text column if any, and the features' mean and scale. A table's other columns stay inputs, after the features.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pipeline.data import encoding
from pipeline.data.backbones import PictureBackbone, fetch, open_backbone
from pipeline.data.dataset import Dataset, Split
from pipeline.data.fitting import fitted_recipe, parted
from pipeline.data.pixels import floats
from pipeline.data.settings import DataSettings
from pipeline.data.source import TRAIN, Source, check_limits
from pipeline.data.splits import Splits
from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.pack.contents import contents, weights_digest
from pipeline.pack.start import built
from pipeline.user_code import users_errors

BATCH = 32
VIEWED = (1000, 500, 1000)  # pictures of each split that the views study augments, as each view costs a pass
LEAST_SCALE = 1e-6


class Embedder(nn.Module):
    """The frozen model of a recipe. A call takes what `inputs` gives, or texts, and returns features."""

    def __init__(self, recipe: Mapping[str, Any], function: Code | None = None) -> None:
        super().__init__()
        self.recipe, about = recipe, recipe["embed"]
        self.text, self.revision = about["text"], None
        if about["own"]:
            if function is None:
                raise UserError(
                    f"the data was embedded by your own {about['model']}, and a model file runs no code. "
                    "Give the function: load(path, embed=...)"
                )
            self.backbone: Any = _own_backbone(function, recipe)
        else:
            folder, self.revision = fetch(about["model"], about.get("revision"))
            self.backbone = open_backbone(about["model"], folder, for_text=bool(self.text))
        self.weights = contents(self.backbone) if about["own"] else weights_digest(self.backbone)
        if about.get("weights", self.weights) != self.weights:
            raise UserError(f"{about['model']} has other weights now than when it embedded the training data")

    def forward(self, x: Any) -> Tensor:
        with users_errors(f"data.embed: {self.recipe['embed']['model']}"):
            return self.backbone(x if self.text else floats(x)).float()

    def inputs(self, examples: Any) -> Tensor:
        """A batch for the model, from raw examples that are no text. Pictures may be given by their files."""
        from_files = isinstance(examples, list)
        if not isinstance(self.backbone, PictureBackbone):
            if from_files:
                from pipeline.data.new_examples import pictures_for

                examples = pictures_for(examples, self.recipe)
            return torch.from_numpy(encoding.encode(self.recipe, examples))
        if from_files:
            from pipeline.data.pictures import full_picture

            pictures = [full_picture(path) for path in examples]
        else:
            pictures = list(encoding.images_for(self.recipe, np.asarray(examples)))
        return self.backbone.pixels([self._in_eight_bits(picture) for picture in pictures])

    @torch.no_grad()
    def embed(self, examples: Any, shown: bool = False) -> np.ndarray:
        """The features of a whole table, array or list of files."""
        from tqdm.auto import tqdm

        order, device = np.arange(len(examples)), _device(self)
        if self.text:
            texts = examples[self.text].astype("str").fillna("").to_numpy()
            order = np.argsort([-len(text) for text in texts], kind="stable")  # so that a batch has little padding
        parts = []
        with tqdm(total=len(order), desc="embed", unit=" examples", mininterval=1, disable=not shown) as bar:
            for rows in np.array_split(order, math.ceil(len(order) / BATCH)):
                batch = texts[rows].tolist() if self.text else self.inputs(_taken(examples, rows)).to(device)
                parts.append(self(batch).cpu().numpy())
                check_limits("the embedded data", columns=parts[0].shape[1], values=parts[0].shape[1] * len(order))
                bar.update(len(rows))
        features = np.concatenate(parts)[np.argsort(order)]
        if not (finite := np.isfinite(features).all(1)).all():
            raise UserError(f"data.embed: the features of example {finite.argmin()} are not finite")
        return features

    def _in_eight_bits(self, picture: np.ndarray) -> np.ndarray:
        if len(picture) not in (1, 3):
            raise UserError(f"data.embed: a pretrained model reads 1 or 3 channels, not {len(picture)}")
        shades = np.rint(255 * encoding.as_shades(self.recipe, picture))
        return np.broadcast_to(shades, (3, *picture.shape[1:])).astype(np.uint8)


def embedded(source: Source, splits: Splits, settings: DataSettings) -> dict[str, Dataset]:
    """The main dataset and, of pictures, those that the views study augments before the model."""
    own = settings.embed if isinstance(settings.embed, Code) else None
    if source.kind == "series" and not own:
        raise UserError("data.embed: a pretrained model reads pictures or text. For series, give file.py:function")
    recipe = fitted_recipe(source, splits, settings.longer_side)
    if source.files and not own:
        from pipeline.data.pictures import holds_shades

        if holds_shades(source.files[0]):  # whatever the reduced copies reach
            recipe |= {"low": 0.0, "high": 255.0}
    recipe["embed"] = {"model": str(settings.embed), "own": bool(own), "text": source.text}
    embedder = Embedder(recipe, own).to("cuda" if torch.cuda.is_available() else "cpu")
    raw = source.files or source.x

    features = embedder.embed(raw, shown=True)
    known = features[splits.rows[TRAIN]].astype(np.float64)
    recipe["embed"] |= {"revision": embedder.revision, "weights": embedder.weights}
    recipe["embed"] |= {"mean": known.mean(0).tolist(), "scale": known.std(0).clip(min=LEAST_SCALE).tolist()}
    x = beside_columns(recipe, standardised(recipe, torch.from_numpy(features)).numpy(), source.x)
    main = parted("table", x, source, splits, recipe)
    if source.kind != "image":
        return {"main": main}

    def viewed(split: Split, rows: np.ndarray) -> Split:
        parts = [embedder.inputs(_taken(raw, part)) for part in np.array_split(rows, math.ceil(len(rows) / BATCH))]
        return dataclasses.replace(split.head(len(rows)), x=torch.cat(parts).numpy(), embedded=split.x[: len(rows)])

    heads = (rows[:count] for rows, count in zip(splits.rows, VIEWED))
    train, val, test = map(viewed, (main.train, main.val, main.test), heads)
    return {"main": main, "pictures": dataclasses.replace(main, kind="image", train=train, val=val, test=test)}


def standardised(recipe: Mapping[str, Any], features: Tensor) -> Tensor:
    mean, scale = (features.new_tensor(recipe["embed"][name]) for name in ("mean", "scale"))
    return ((features - mean) / scale).clamp_(-encoding.CLIP, encoding.CLIP)


def beside_columns(recipe: Mapping[str, Any], features: np.ndarray, table: Any) -> np.ndarray:
    if not (recipe["embed"]["text"] and recipe["columns"]):
        return features
    return np.concatenate([features, encoding.encode(recipe, table)], 1)


def has_changed(recipe: Mapping[str, Any], embed: Code | str) -> bool:
    """Whether the user's function now gives other weights than it did for this recipe."""
    if not (isinstance(embed, Code) and recipe.get("embed", {}).get("model") == str(embed)):
        return False
    try:
        Embedder(recipe, embed)
    except UserError:
        return True
    return False


def _own_backbone(function: Code, recipe: Mapping[str, Any]) -> nn.Module:
    """A function for text is given the shape (), and its module a list of strings."""
    if recipe["embed"]["text"]:
        example: Any = ["a text", "another text"]
    else:
        example = torch.zeros(2, *recipe.get("shape", [encoding.width(recipe)]))
    return built(function, example, 0).eval().requires_grad_(False)


def _taken(examples: Any, rows: np.ndarray) -> Any:
    if isinstance(examples, list):
        return [examples[row] for row in rows]
    return examples.iloc[rows] if isinstance(examples, pd.DataFrame) else examples[rows]


def _device(module: nn.Module) -> torch.device:
    return next(module.parameters(), torch.empty(0)).device
