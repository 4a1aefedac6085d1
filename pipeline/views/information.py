"""What held-out views share with each other and with the label. Both figures are lower bounds."""

import math

import torch
from torch import Tensor

from pipeline.data.dataset import surprise_bits
from pipeline.mi.infonce import held_out_terms, is_saturated
from pipeline.run import Result
from pipeline.views.encoders import Encoders
from pipeline.views.source import Source
from pipeline.views.train import Meter

SHARPNESS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5, 4.0)  # factors on a critic's scores, of which validation picks one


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

    def add(name: str, on_val: Tensor, on_test: Tensor) -> None:
        for result, val_bits, terms in zip(results, on_val.tolist(), on_test.cpu().numpy()):
            result.add_figure(name, terms)
            result.metrics[f"val_{name}"] = val_bits

    if paired:
        on_val, factor = sharpest([held_out_terms(val_first * factor, val_second, pairs) for factor in SHARPNESS])
        add("mi_bits", on_val, held_out_terms(first * factor, second, pairs))
        for result in results:
            result.metrics |= {
                "cap_bits": math.log2(pairs),
                "saturated": is_saturated(result.metrics["mi_bits"], pairs),
            }
    if meter is None:
        return

    def label_terms(found: Tensor, split: str) -> Tensor:
        y = source.labels[split][: found.shape[1]]
        return found.new_tensor(surprise_bits(y.cpu().numpy())) - meter.nats(found, y) / math.log(2)

    val_bits, factors = zip(*(sharpest([label_terms(found * f, "val") for f in SHARPNESS]) for found in val_evidence))
    on_test = torch.stack([label_terms(found * factor, "test") for found, factor in zip(evidence, factors)])
    least, side = torch.stack(val_bits).min(0)  # the claim is about both views, so the poorer one counts
    add("label_bits", least, on_test[side, range(len(results))])
