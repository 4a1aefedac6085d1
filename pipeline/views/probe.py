"""Linear probes on few labels: ridge regression on one-hot classes, or on a number."""

import numpy as np
import torch
from torch import Tensor

from pipeline.mi.intervals import unexplained

PENALTIES = (1e-3, 1e-2, 1e-1, 0.3, 1.0, 3.0, 10.0)  # relative to the mean variance of the features
FURTHER_PENALTIES = (30.0, 100.0, 1000.0)  # for a number, whose predictions must shrink where a class's need not


def probe(features: list[Tensor], labels: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """Each member's validation accuracy, and which test examples it gets right, from the first `count` labels.

    Both lists hold train, validation and test: features of (members, n, size) and labels of (members, n).
    The penalty is chosen on validation. For float labels, accuracy is R², with each test example's term of it.
    """
    train, val, test = (part.nan_to_num().double() for part in (features[0][:, :count], *features[1:]))
    known, is_number = labels[0][:, :count], labels[0].is_floating_point()
    targets = (known.unsqueeze(2) if is_number else torch.nn.functional.one_hot(known)).double()
    mean, prior = train.mean(1, keepdim=True), targets.mean(1, keepdim=True)
    train, targets = train - mean, targets - prior
    scale = train.square().sum((1, 2), keepdim=True) / train.shape[2] + 1e-12
    wide = train.shape[1] < train.shape[2]  # then the system of the examples is the smaller one
    gram, sums = (train @ train.mT, targets) if wide else (train.mT @ train, train.mT @ targets)
    identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)

    def solved(penalty: float) -> Tensor:
        return sums.cholesky_solve(torch.linalg.cholesky_ex(gram.addcmul(identity, scale, value=penalty)).L)

    def predicted(x: Tensor, weights: Tensor) -> Tensor:
        """(members, n, penalties, outputs)"""
        weights = weights.flatten(2)
        return (x @ weights - mean @ weights).unflatten(2, (-1, targets.shape[2])) + prior.unsqueeze(2)

    def right(outputs: Tensor, y: Tensor) -> Tensor:
        if not is_number:
            return outputs.argmax(2) == y
        errors, truths = (outputs.squeeze(2) - y).square().cpu().numpy(), y.cpu().numpy()
        return 1 - outputs.new_tensor(np.stack([unexplained(*member) for member in zip(errors, truths)]))

    weights = torch.stack([solved(penalty) for penalty in (*PENALTIES, *(FURTHER_PENALTIES if is_number else ()))], 2)
    if wide:
        weights = (train.mT @ weights.flatten(2)).unflatten(2, weights.shape[2:])
    scores = [right(outputs, labels[1]).double().mean(1) for outputs in predicted(val, weights).unbind(2)]
    on_val, best = torch.stack(scores).max(0)
    return on_val, right(predicted(test, weights[range(len(best)), :, best]).squeeze(2), labels[2])
