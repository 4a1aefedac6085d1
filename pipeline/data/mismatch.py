"""Encodes new examples by a saved recipe, and refuses those that it would take without complaint, but wrongly."""

import os
import reprlib
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pipeline.data.encoding import encode, images_for
from pipeline.data.pixels import floats
from pipeline.data.wild import PIXELS, tame_values
from pipeline.deferred import Code
from pipeline.errors import UserError

OTHER_UNITS = 10  # times larger or smaller than in training


class Preparer:
    """Makes a saved model's input of a DataFrame, an array, texts, or the path of a file or folder."""

    def __init__(self, recipe: Mapping[str, Any], embed: Callable | None = None) -> None:
        self.recipe, self.embed = recipe, embed

    def __call__(self, raw: Any) -> Tensor:
        raw = self._read(raw)
        if "embed" not in self.recipe:
            return floats(torch.from_numpy(encode(self.recipe, raw)))
        from pipeline.data.embedding import beside_columns, standardised

        features = standardised(self.recipe, torch.from_numpy(self.embedder.embed(raw))).numpy()
        return torch.from_numpy(beside_columns(self.recipe, features, raw))

    def pictures(self, raw: Any) -> Tensor:
        """As the frozen model takes them."""
        return floats(self.embedder.inputs(self._read(raw)))

    @cached_property
    def embedder(self) -> Any:
        from pipeline.data.embedding import Embedder

        return Embedder(self.recipe, None if self.embed is None else Code.parse(self.embed))

    def _read(self, raw: Any) -> Any:
        text = self.recipe.get("embed", {}).get("text")
        if isinstance(raw, str | Path):
            from pipeline.data.new_examples import read_examples  # a bare training box lacks the readers' libraries

            if text and isinstance(raw, str) and not os.path.isfile(os.path.expanduser(raw)):  # noqa: PTH111, PTH113
                raise UserError(f"{reprlib.repr(raw)} is no file. Give texts as a list, even a single one")
            raw = read_examples(Path(raw).expanduser(), self.recipe)
            if isinstance(raw, list):
                return raw
        elif text and not isinstance(raw, pd.DataFrame):
            raw = pd.DataFrame({text: list(raw)})
        elif isinstance(raw, list) and raw and "low" in self.recipe and isinstance(raw[0], str | Path):
            from pipeline.data.new_examples import pictures_for

            paths = [Path(path).expanduser() for path in raw]
            if "embed" in self.recipe:
                return paths
            raw = pictures_for(paths, self.recipe)
        elif isinstance(raw, list):
            raw = np.asarray(raw, object if "columns" in self.recipe else None)
        if text and text not in (raw := raw.rename(columns=lambda name: str(name).strip())):
            raise UserError(f"the table lacks the column {text!r}")
        if "embed" in self.recipe and not len(raw):
            raise UserError("there is no example to embed")
        check_match(self.recipe, raw)
        return raw


def check_match(recipe: Mapping[str, Any], raw: Any) -> None:
    if "low" in recipe:
        _check_images(recipe, np.asarray(raw))
    elif recipe.get("decimal") == "," and isinstance(raw, pd.DataFrame):
        numeric = {column["name"] for column in recipe["columns"] if "fill" in column}
        _check_marks(raw.loc[:, [str(name).strip() in numeric for name in raw]])


def _check_images(recipe: Mapping[str, Any], x: np.ndarray) -> None:
    (height, width), sides = recipe["shape"][1:], images_for(recipe, x).shape[2:]
    if sides[0] < height or sides[1] < width:
        raise UserError(
            f"expected a batch of images of {height}×{width} pixels or more, not the shape {x.shape}. Give a single "
            "one as [image]"
        )
    brightest, trained = float(np.nanmax(tame_values(x, PIXELS), initial=0)), recipe["high"]
    if (0 < brightest <= 1 and trained > OTHER_UNITS) or brightest > OTHER_UNITS * (abs(trained) + abs(recipe["low"])):
        raise UserError(
            f"these pixels reach {brightest:g}, but the model was trained on {recipe['low']:g} to {trained:g}"
        )


def _check_marks(numbers: pd.DataFrame) -> None:
    """Where pandas has left 5,13 as text, it has also read 11.740 as a thousandth of itself."""
    text, floats = numbers.select_dtypes(["str", "object"]), numbers.select_dtypes("floating")
    fractions = floats.columns[(floats % 1 > 0).any()]
    if len(fractions) and any(cells.astype("str").str.contains(",").any() for _, cells in text.items()):
        raise UserError(
            f"the table has decimal commas, but its column {fractions[0]!r} was read as numbers, in which a point "
            "may have parted thousands. Pass the file itself, or read it with dtype=str"
        )
