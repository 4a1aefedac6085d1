"""Reads picture files, and folders of them with a subfolder for each class."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from pipeline.data.encoding import resize
from pipeline.data.labels import set_task
from pipeline.data.pixels import is_large, reduced_size
from pipeline.data.settings import DataSettings
from pipeline.data.source import LIMITS, TEST, TRAIN, VAL, Source, check_limits, check_values
from pipeline.errors import UserError
from pipeline.files import files_in

SPLIT_NAMES = {TRAIN: "train(ing)?", VAL: "val|valid|validation|dev", TEST: "test(ing)?|eval|evaluation|holdout"}
FREE_RANGE = ("I", "F")  # PIL's modes of signed, 32-bit and floating-point pictures
DECODED_SIDE = 512  # that no pretrained model exceeds by much
WORKING_PIXELS = 4_000_000  # a larger picture is first reduced by a whole factor


def is_picture(path: Path) -> bool:
    kind = Image.registered_extensions().get(path.suffix.lower())
    return kind in Image.OPEN and kind != "EPS"  # PIL runs Ghostscript on those


def pictures_in(folder: Path) -> list[Path]:
    return [folder / name for name in files_in(folder) if is_picture(name)]


def read_picture_folder(folder: Path, test_folder: Path | None, settings: DataSettings) -> Source:
    """Every picture is brought to the commonest reduced size. Without subfolders, there are no labels."""
    side, labelled = settings.longer_side, settings.task != "none"
    examples, unread = _examples(folder, labelled)
    paths = [folder / name for name in examples.index]
    if test_folder:
        if (examples["split"] == TEST).any():
            raise UserError(f"data.test_path: {folder} has a test set of its own")
        held_out, test_unread = _examples(test_folder, labelled)
        paths += [test_folder / name for name in held_out.index]
        examples, unread = pd.concat([examples, held_out.assign(split=TEST)]), unread | test_unread
    sample = paths[:: max(1, len(paths) // 50)]
    size = Counter(reduced_size(_pixels(path, side)[0].shape, side) for path in sample).most_common(1)[0][0]
    x = read_pictures(paths, side, size)
    grey = all(np.array_equal(picture[:2], picture[1:], equal_nan=True) for picture in x)
    given = examples["split"].to_numpy() if (examples["split"] != TRAIN).any() else None
    source = Source(folder.name, "image", x[:, :1] if grey else x, examples["label"], given, unread=unread, files=paths)
    set_task(source, settings, labelled=(examples["label"] != "").any())
    return source


def read_pictures(paths: Sequence[Path], side: int, size: tuple[int, ...]) -> np.ndarray:
    """(n, 3, *size). Large pictures of 8 bits stay in 8 bits."""
    shape = (len(paths), 3, *size)
    narrow = is_large(shape[1:]) and not any(map(_is_deep, paths))
    check_values(paths[0].parent, shape, 1 if narrow else 4)
    x, kinds = np.empty(shape, np.uint8 if narrow else np.float32), {}
    for number, path in enumerate(paths):
        pixels, free_range = _pixels(path, side)
        pixels = resize(pixels, size)
        x[number], kinds[free_range] = np.rint(pixels) if narrow else pixels, path
        if len(kinds) > 1:
            raise UserError(f"{kinds[True]} holds values of any size and {kinds[False]} shades: they share no scale")
    return x


def _examples(folder: Path, labelled: bool) -> tuple[pd.DataFrame, dict[str, pd.Index]]:
    """Each picture's label and split, by its name; and the files that are no example."""
    files = files_in(folder)
    pictures = [path for path in files if len(path.parts) > 1 and is_picture(path)]
    splits = {top: _split_named(top) for top in {path.parts[0] for path in pictures}}
    # Classes may be called freight_train and passenger_train, but those name one split, and not several.
    named = set(splits.values())
    by_split = len(named - {None}) > 1 and (None not in named or any(len(path.parts) > 2 for path in pictures))
    by_split |= len(splits) == 1 and TRAIN in named
    rows: dict[str, tuple[str, int | None]] = {}
    for path in pictures:
        top, *inner = path.parts[:-1]
        inner = inner[1:] if inner[:1] == [top] and len(inner) > 1 else inner  # as archives unpack: train/train/cat
        if not by_split:
            rows[path.as_posix()] = top, TRAIN
        elif (inner or not labelled) and splits[top] is not None:
            rows[path.as_posix()] = inner[0] if inner else "", splits[top]
    if not by_split and not (labelled and pictures):
        rows = {path.as_posix(): ("", TRAIN) for path in files if is_picture(path)}
    if not any(split == TRAIN for _, split in rows.values()):
        where = (
            f"the subfolders of {folder} are splits, but none to train on holds"
            if by_split
            else f"{folder} holds neither IDX files nor"
        )
        raise UserError(f"{where} subfolders of images, one for each class")
    examples = pd.DataFrame(rows.values(), pd.Index(rows, name="file"), ["label", "split"])
    others = pd.Index([path.as_posix() for path in files if path.as_posix() not in rows])
    return examples, {f"files in {folder.name} that are no images in a class folder": others} if len(others) else {}


def _split_named(folder: str) -> int | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]", " ", folder).lower()
    return next((split for split, names in SPLIT_NAMES.items() if re.search(rf"\b({names})(set|data)?\b", words)), None)


def _is_deep(path: Path) -> bool:
    with _opened(path) as image:
        return image.mode.startswith(FREE_RANGE)


def holds_shades(path: Path) -> bool:
    with _opened(path) as image:
        return image.mode not in FREE_RANGE


def full_picture(path: Path) -> np.ndarray:
    """(1 or 3, height, width), for a model that reduces it in its own way."""
    return _pixels(path, DECODED_SIDE)[0]


def _pixels(path: Path, side: int) -> tuple[np.ndarray, bool]:
    """(3, height, width), upright; and whether these are values as stored, and not shades from 0 to 255."""
    with _opened(path) as image:
        image.draft("RGB", (4 * side, 4 * side))  # a JPEG decodes far faster at a fraction of its size
        check_limits(path, pixels=image.width * image.height)
        # PIL takes a TIFF's unsigned 32 bits for signed ones.
        unsigned = image.format == "TIFF" and image.mode == "I" and image.tag_v2.get(339, (1,))[0] == 1  # type: ignore[attr-defined]
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(FREE_RANGE):
            values = np.asarray(image).view(np.uint32) if unsigned else np.asarray(image)
            scale = 1 if image.mode in FREE_RANGE else 257  # 16 bits of shades, which PIL would clip
            if np.isinf(values).any():
                raise ValueError("it holds an infinite value")
            return np.divide(values, scale, dtype=np.float32)[None], image.mode in FREE_RANGE
        small = image.convert("RGBA").reduce(math.ceil(math.sqrt(image.width * image.height / WORKING_PIXELS)))
        flat = Image.alpha_composite(Image.new("RGBA", small.size, "white"), small)
        return np.asarray(flat, np.float32).transpose(2, 0, 1)[:3], False


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            yield image
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise UserError(f"{path} has more pixels than the limit of {LIMITS['pixels']:,}") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} cannot be read as an image: {error}") from None
