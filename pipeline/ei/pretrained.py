"""A Hugging Face model with its head, and the user's texts or pictures as batches for it."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from pipeline.data.backbones import PictureBackbone, fetch, open_backbone
from pipeline.data.header import Wanted
from pipeline.data.pictures import full_picture, holds_shades, is_picture, pictures_in
from pipeline.data.source import check_limits, listed
from pipeline.data.tables import read_table
from pipeline.errors import UserError

BATCH_PICTURES, BATCH_TEXTS = 16, 4
MOST_TOKENS = 128  # of a text. Ranges need many tokens, not long texts


def model_on(name: str, data: Path, column: str | None, count: int) -> tuple[nn.Module, Iterator[dict], str]:
    """The model, batches of at most `count` examples taken at random, and words for those."""
    if not data.exists():
        raise UserError(f"{data} does not exist")
    are_pictures = data.is_dir()
    examples: Sequence[Any] = pictures_in(data) if are_pictures else _texts(data, column)
    if len(examples) < 2:
        raise UserError(
            f"{data} holds {len(examples)} {'pictures' if are_pictures else 'texts'}, and ranges need several"
        )
    taken = [examples[row] for row in np.random.default_rng(0).permutation(len(examples))[:count].tolist()]
    backbone = open_backbone(name, fetch(name, setting="")[0], not are_pictures, setting="", with_head=True)

    def batches() -> Iterator[dict]:
        for some in map(list, batched(taken, BATCH_PICTURES if are_pictures else BATCH_TEXTS)):
            if isinstance(backbone, PictureBackbone):
                yield {"pixel_values": backbone.processed([_in_colour(path) for path in some])}
            else:
                yield backbone.tokenised(some, min(backbone.tokens, MOST_TOKENS))

    words = f"{len(taken):,} of the {len(examples):,} {'pictures' if are_pictures else 'texts'} in {data.name}"
    return backbone.model, batches(), f"Each unit is measured over the range that it takes on {words}."


def _in_colour(path: Path) -> np.ndarray:
    if not holds_shades(path):
        raise UserError(f"{path} holds values of no fixed range. Save it with 8 or 16 bits")
    picture = full_picture(path)
    return np.broadcast_to(np.rint(picture), (3, *picture.shape[1:])).astype(np.uint8)


def _texts(path: Path, column: str | None) -> list[str]:
    """The lines of a .txt file, or the cells of a table's column."""
    if path.suffix.lower() in (".txt", ".md") and column is None:
        check_limits(path, bytes=path.stat().st_size)
        try:
            cells = path.read_text("utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8. Save it so") from None
    elif is_picture(path) or path.suffix.lower() in (".npy", ".npz"):
        raise UserError(f"--data is a folder of pictures, a .txt file or a table with a column of text, not {path}")
    else:
        frame = read_table(
            path, Wanted(None, [column] if column else [], [column] if column else [], "auto", ".")
        ).frame
        if column is None:
            texts = frame.select_dtypes(exclude="number")
            lengths = {name: texts[name].dropna().astype("str").str.len().sum() for name in texts}
            if not lengths:
                raise UserError(f"{path} has no column of text. It has: {listed(frame.columns)}")
            column = str(max(lengths, key=lengths.__getitem__))
            print(f"Reading the column {column}, whose texts are longest. --column names another.")
        cells = frame[column].dropna().astype("str").tolist()
    return [text for text in cells if text.strip()]
