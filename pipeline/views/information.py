"""What held-out views share with each other and with the label. Both figures are lower bounds."""

import math

import torch
from torch import Tensor

from pipeline.data.dataset import surprise_bits
from pipeline.mi import all_pairs, infonce
from pipeline.mi.infonce import held_out_terms
from pipeline.run import Result, Row
from pipeline.views.encoders import Encoders
from pipeline.views.rank import blind_score
from pipeline.views.source import Source
from pipeline.views.train import Meter

SHARPNESS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5, 4.0)  # factors on a critic's scores, of which validation picks one
GAIN_BITS = 0.3  # that the noisier bound must add on validation


def add_information(
    results: list[Result], encoders: Encoders, meter: Meter | None, source: Source, most_pairs: int, paired: bool
) -> None:
    """I(v1;v2) if the views are `paired`, and I(v;y) if there is a meter. Both are of the same examples."""
    sizes = {name: len(source.labels[name]) for name in ("val", "test")}
    pairs = min(most_pairs, *sizes.values())

    def codes_and_evidence(*views: Tensor) -> list[Tensor]:
        features = encoders(*views)
        return [*encoders.codes(features), *(meter(views, features) if meter else [])]

    def read(split: str, examples: int) -> list[Tensor]:
        starts = range(0, examples - pairs + 1, pairs)
        blocks = [source.read(codes_and_evidence, "draw", split, start + pairs, start) for start in starts]
        return [torch.cat(part, 1) for part in zip(*blocks)]

    val_first, val_second, *val_evidence = read("val", pairs)
    first, second, *evidence = read("test", sizes["test"])

    def sharpest(on_val: list[Tensor]) -> tuple[Tensor, Tensor]:
        """From the terms at each sharpness: the best mean, and its factor."""
        bits, best = torch.stack(on_val, 1).mean(2).max(1)
        return bits, bits.new_tensor(SHARPNESS)[best].view(-1, 1, 1)

    if paired:
        on_val, factor = sharpest([held_out_terms(val_first * factor, val_second, pairs) for factor in SHARPNESS])
        on_test = held_out_terms(first * factor, second, pairs)
        for member, result in enumerate(results):
            if (rank := result.metrics.get("effective_rank")) is not None:
                result.metrics["blind_score"] = blind_score(rank, float(on_val[member]), math.log2(pairs))
            codes = [each[member] for each in (val_first, val_second, first, second)]
            _add_shared(result, float(on_val[member]), on_test[member], codes)
    if meter is None:
        return

    def label_terms(found: Tensor, split: str) -> Tensor:
        y = source.labels[split][: found.shape[1]]
        return found.new_tensor(surprise_bits(y.cpu().numpy())) - meter.nats(found, y) / math.log(2)

    val_bits, factors = zip(*(sharpest([label_terms(found * f, "val") for f in SHARPNESS]) for found in val_evidence))
    on_test = torch.stack([label_terms(found * factor, "test") for found, factor in zip(evidence, factors)])
    least, side = torch.stack(val_bits).min(0)  # the claim is about both views, so the poorer one counts
    for result, bits, terms in zip(results, least.tolist(), on_test[side, range(len(results))].cpu().numpy()):
        result.add_figure("label_bits", terms)
        result.metrics["val_label_bits"] = bits


def _add_shared(result: Result, val_bits: float, terms: Tensor, codes: list[Tensor]) -> None:
    """By InfoNCE, whose figures are given. Or by all pairs, where that nears its cap and validation gains."""
    val_first, val_second, first, second = codes
    pairs = len(val_first)
    found: Row = {"val_mi_bits": val_bits, "bound": "InfoNCE", "cap_bits": math.log2(pairs)}
    margin = infonce.SATURATION_MARGIN
    if val_bits > math.log2(pairs) - infonce.NEAR_CAP:
        scores = val_first @ val_second.T
        critic = all_pairs.fit_all_pairs(scores)
        if (bits := float(critic.terms(scores).mean())) > val_bits + GAIN_BITS:
            blocks = zip(first.split(pairs), second.split(pairs))
            terms, margin = torch.cat([critic.terms(a @ b.T) for a, b in blocks]), all_pairs.SATURATION_MARGIN
            found |= {"val_mi_bits": bits, "bound": "all pairs", "cap_bits": all_pairs.cap_bits(pairs)}
    result.add_figure("mi_bits", terms.cpu().numpy())
    result.metrics |= found | {"saturated": result.metrics["mi_bits"] > found["cap_bits"] - margin}
