"""Linear probes on few labels: ridge regression on one-hot classes."""

import torch
from torch import Tensor

PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)  # relative to the mean variance of the features


def probe(features: list[Tensor], labels: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """(validation, test) accuracy of each member, fitted on the first `count` labels.

    Both lists hold train, validation and test: features of (members, n, size) and labels of (members, n).
    The penalty is chosen on validation.
    """
    train, val, test = (part.double().nan_to_num() for part in (features[0][:, :count], *features[1:]))
    targets = torch.nn.functional.one_hot(labels[0][:, :count]).double()
    mean, prior = train.mean(1, keepdim=True), targets.mean(1, keepdim=True)
    left, values, right = torch.linalg.svd(train - mean, full_matrices=False)
    scale = values.square().sum(1, keepdim=True) / train.shape[2] + 1e-12
    projected = left.mT @ (targets - prior)
    weights = [right.mT @ ((values / (values.square() + p * scale)).unsqueeze(2) * projected) for p in PENALTIES]

    def accuracies(x: Tensor, y: Tensor) -> Tensor:
        return torch.stack([(((x - mean) @ w + prior).argmax(2) == y).double().mean(1) for w in weights], 1)

    on_val, best = accuracies(val, labels[1]).max(1, keepdim=True)
    return on_val.squeeze(1), accuracies(test, labels[2]).gather(1, best).squeeze(1)
