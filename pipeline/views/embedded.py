"""Views of pictures that a frozen model reads. The augmentation comes first, so every view costs a pass of the model.

A few views of each picture are therefore drawn once, the same for all seeds. Training then pairs their features.
"""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from pipeline.data.dataset import SPLITS, Dataset
from pipeline.data.embedding import BATCH, Embedder, standardised
from pipeline.data.pixels import floats
from pipeline.deferred import Code
from pipeline.fingerprint import digest
from pipeline.pack.loop import Loop
from pipeline.pack.modules import Order, Profile, Start, copy_of
from pipeline.pack.random import Seeds, below
from pipeline.user_code import fingerprint_of
from pipeline.views.chance import Chance
from pipeline.views.families import Family, Pair, Views

DRAWS = {"train": 4, "val": 2, "test": 2}  # views of each picture


def _pick(x: Tensor, chance: Chance) -> Pair:
    """Two of each example's views. `x` is (members, batch, 1 + views, features), with the clean example's first."""
    if x.shape[2] == 1:
        return x[:, :, 0], x[:, :, 0]
    pairs = below(chance.uniform, (x.shape[2] - 1) // 2)[..., None].expand(-1, -1, -1, x.shape[3])
    return x[:, :, 1::2].gather(2, pairs[:, :, :1]).squeeze(2), x[:, :, 2::2].gather(2, pairs[:, :, 1:]).squeeze(2)


PAIRED = Family(lambda settings, examples: Views(_pick, lambda x, chance: (x[:, :, 0],), uniforms=2))


@torch.no_grad()
def with_views_embedded(data: Dataset, views: Views | None, backbone: Start | None, loop: Loop) -> Dataset:
    """A dataset for the family PAIRED, from the views of one member. A control has neither views nor a model."""
    model: Any = backbone and copy_of(backbone.module).to(loop.device)
    splits, done = {}, 0
    for name in SPLITS:
        split = getattr(data, name)
        features = [loop.tensor(split.embedded)]
        for pair in range(DRAWS[name] // 2 if views else 0):
            assert views is not None
            batches = []
            for start in range(0, len(split.y), BATCH):
                x = floats(loop.tensor(split.x[start : start + BATCH]))
                chance = views.chance(Seeds([pair], loop.device), f"{name} pictures", start, len(x))
                drawn = views.draw(x.unsqueeze(0), chance)
                with torch.autocast(loop.device.type, torch.bfloat16, enabled=loop.dtype != torch.float32):
                    batches.append([model(view[0]).float() for view in drawn])
                loop.on_step((done := done + 2 * len(x)) / passes(data))
            features += [standardised(data.encoding, torch.cat(side)) for side in zip(*batches)]
        splits[name] = dataclasses.replace(split, x=torch.stack(features, 1).cpu().numpy(), embedded=None)
    return dataclasses.replace(data, **splits)


def backbone_start(data: Dataset, embed: Code | str) -> Start:
    """The frozen model, as a start that is sent with the runs."""
    backbone, about = (
        Embedder(data.encoding, embed if isinstance(embed, Code) else None).backbone,
        data.encoding["embed"],
    )
    profile = Profile(len(about["mean"]), 0, sum(weight.nbytes for weight in backbone.parameters()))
    kind = fingerprint_of(embed) if isinstance(embed, Code) else digest(embed)
    return Start(about["model"], 0, Order(data.shape), backbone, kind, about["weights"], profile)


def passes(data: Dataset) -> int:
    """Of the frozen model, for one setting."""
    return sum(count * len(getattr(data, name).y) for name, count in DRAWS.items())
