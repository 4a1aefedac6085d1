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
    train, val, test = (part.double().nan_to_num() for part in (features[0][:, :count], *features[1:]))
    known, is_number = labels[0][:, :count], labels[0].is_floating_point()
    targets = (known.unsqueeze(2) if is_number else torch.nn.functional.one_hot(known)).double()
    mean, prior = train.mean(1, keepdim=True), targets.mean(1, keepdim=True)
    train, targets = train - mean, targets - prior
    scale = train.square().sum((1, 2), keepdim=True) / train.shape[2] + 1e-12
    wide = train.shape[1] < train.shape[2]  # then the system of the examples is the smaller one
    gram, sums = (train @ train.mT, targets) if wide else (train.mT @ train, train.mT @ targets)
    identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)

    def fitted(penalty: float) -> Tensor:
        solved = sums.cholesky_solve(torch.linalg.cholesky_ex(gram.addcmul(identity, scale, value=penalty)).L)
        return train.mT @ solved if wide else solved

    def right(x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        predicted = x @ weights + (prior - mean @ weights)
        if not is_number:
            return predicted.argmax(2) == y
        errors, truths = (predicted.squeeze(2) - y).square().cpu().numpy(), y.cpu().numpy()
        return 1 - x.new_tensor(np.stack([unexplained(*member) for member in zip(errors, truths)]))

    weights = torch.stack([fitted(penalty) for penalty in (*PENALTIES, *(FURTHER_PENALTIES if is_number else ()))])
    on_val, best = torch.stack([right(val, labels[1], each).double().mean(1) for each in weights]).max(0)
    return on_val, right(test, labels[2], weights[best, range(len(best))])
